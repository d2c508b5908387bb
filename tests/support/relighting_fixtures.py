"""Small models and environment maps whose renders follow from physics."""

import numpy as np
import torch
import trimesh

from burnish.job import Mesh
from burnish.relighting.frame_renderer import FrameRenderer, build_model_surface
from burnish.relighting.renderer_factory import make_renderer
from burnish.relighting.spacing import compute_spacing_for_views
from burnish.scene import Map, Material, Model, View
from burnish.shading.environment_map import prefilter_environment_map

CPU = torch.device("cpu")
IMAGE_SIZE = 96
# Camera-to-world rotations.
FRONT = [[1, 0, 0], [0, 0, -1], [0, 1, 0]]
BACK = [[-1, 0, 0], [0, 0, 1], [0, 1, 0]]
TOP = np.eye(3)


def make_material(color=0.5, metallic=0, roughness=1, **maps):
    return Material("plain", Map([color] * 3), Map([metallic]), Map([roughness]), **maps)


def make_sphere():
    sphere = trimesh.creation.icosphere(3)
    return Mesh(
        "ball", np.array(sphere.vertices), np.array(sphere.faces), np.zeros(1280, int), sphere.vertices[sphere.faces]
    )


def make_plane(half_size=1.0, height=0.0, slot=0):
    """Horizontal, with u along X and v along Y."""
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    triangles = np.array([[0, 1, 2], [0, 2, 3]])
    positions = np.column_stack([(2 * corners - 1) * half_size, np.full(4, height)])
    return Mesh("sheet", positions, triangles, np.full(2, slot), uvs=corners[triangles].astype(np.float32))


def make_model(meshes, *materials):
    uvs = [np.zeros((len(mesh.triangles), 3, 2)) if mesh.uvs is None else mesh.uvs for mesh in meshes]
    return Model(meshes, list(materials), np.concatenate(uvs)[None].astype(np.float32))


def make_uniform_environment(radiance=1.0):
    return np.full((64, 128, 3), radiance, np.float32)


def make_sun_environment(row=16, column=64, ambient=0.0):
    """By default the sun is at 45 degrees elevation, toward +X. Its irradiance is pi."""
    pixels = make_uniform_environment(ambient)
    pixels[row, column] += np.pi / (np.sin((row + 0.5) * np.pi / 64) * (np.pi / 64) ** 2)
    return pixels


def make_view(axes, rotation=0, ortho_height=2.4):
    """Orthographic, so that pixel coordinates are linear in world coordinates."""
    camera_to_world = np.eye(4)
    camera_to_world[:3, :3] = axes
    camera_to_world[:3, 3] = 5 * np.array(axes)[:, 2]
    return View(camera_to_world.tolist(), 40, IMAGE_SIZE, "sky", rotation, 1, ortho_height)


class LitScene:
    """A model under one environment map."""

    def __init__(self, model, environment_image, device=CPU):
        surface = build_model_surface(model, device)
        self.environment = prefilter_environment_map(torch.tensor(environment_image, device=device))
        spacing = compute_spacing_for_views(surface, [make_view(TOP)])
        renderer = make_renderer(None, surface, model, lambda *_: None, spacing)
        self.scene = renderer.scene
        self.frame_renderer = FrameRenderer(renderer)

    def render_frame(self, view, **options):
        return self.frame_renderer.render_view(view, self.environment, **options)


def render_image(model, environment_image, axes=TOP, pass_name="lit"):
    return LitScene(model, environment_image).render_frame(make_view(axes), passes=True)[pass_name].numpy()


def get_pixel(image, x, y, ortho_height=2.4):
    """The pixel `x` right of and `y` above the image center, in world units."""
    return image[int((0.5 - y / ortho_height) * IMAGE_SIZE), int((0.5 + x / ortho_height) * IMAGE_SIZE)]

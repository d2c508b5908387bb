"""The `relittrellis` renderer of one asset. Each stage runs again only when its own input changes."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from burnish.geometry.surface import Surface
from burnish.imaging import to_linear
from burnish.rasterization.camera import PinholeCamera, make_look_rotation
from burnish.renderers.relittrellis.checkpoint import RelitTrellisCheckpoint
from burnish.renderers.relittrellis.environment_conditioning import make_rotated_conditioning, resize_panorama
from burnish.renderers.relittrellis.layers import KeyValueCache, to_half_precision
from burnish.renderers.relittrellis.render_network import ViewGeometry
from burnish.scene import Lighting
from burnish.shading.environment_map import EnvironmentMap
from burnish.splatting.dispatch import rasterize_gaussians
from burnish.splatting.gaussians import Gaussians

TRAINED_DISTANCE = 2.0  # the only camera distance in the training data, so the networks always get this one
VISIBILITY_IMAGE_SIZE = 384  # pixels of the render that finds the visible Gaussians


class RelitTrellisRenderer:
    def __init__(
        self,
        checkpoint: RelitTrellisCheckpoint,
        surface: Surface,
        to_model: Tensor,
        features: Tensor,
        registers: Tensor,
        voxels: Tensor,
    ) -> None:
        """to_model: [3, 3] rotates and scales the surface's frame. features, registers: the decoder's, for `voxels`."""
        self.surface = surface
        self.notes: list[str] = []
        self._render_network = to_half_precision(checkpoint.render_network.load_network(surface.device))
        self._radiance_network = checkpoint.radiance_network.load_network(surface.device)
        self._light_encoder = checkpoint.light_encoder.load_network(surface.device)
        self._to_model = to_model
        self._from_model = to_model / to_model[0].square().sum()  # for row vectors
        self._asset = self._render_network.prepare_asset(features, registers, voxels)
        self._radiance = features.new_zeros(len(voxels), self._render_network.representation.num_gaussians, 4)
        self._geometry: tuple[ViewGeometry, Gaussians] | None = None
        self._light: tuple[EnvironmentMap, Lighting, list[KeyValueCache]] | None = None

    def get_gaussians(self, camera_position: Tensor) -> Gaussians:
        return self._predict_geometry(camera_position)[1]

    def get_materials(self, camera_position: Tensor) -> tuple[Gaussians, Tensor]:
        geometry, _ = self._predict_geometry(camera_position)
        materials = self._render_network.compute_materials(geometry).flatten(0, 1)
        linear_materials = torch.cat([to_linear(materials[:, :3]), materials[:, 3:]], 1)
        return self._make_gaussians(geometry, is_lit=False), linear_materials

    def get_visible_indices(self, camera_position: Tensor) -> Tensor:
        rotation = make_look_rotation(-normalize(camera_position[:3], dim=0))
        camera = PinholeCamera.from_rotation(rotation, VISIBILITY_IMAGE_SIZE)
        return rasterize_gaussians(self.get_gaussians(camera_position), camera).visible_indices

    def compute_radiance(
        self, environment: EnvironmentMap, lighting: Lighting, camera_position: Tensor, indices: Tensor
    ) -> Tensor:
        network = self._render_network
        geometry, _ = self._predict_geometry(camera_position)
        gaussians_per_voxel = self._radiance.shape[1]
        voxel_indices = (indices // gaussians_per_voxel).unique_consecutive()
        if len(voxel_indices):
            outputs = network(self._asset, geometry, self._encode_light(environment, lighting), voxel_indices)
            features = network.read_attribute(outputs, "_rgb")
            normals = network.compute_normals(geometry, voxel_indices)
            colors = self._radiance_network(features.flatten(0, 1), normals.flatten(0, 1))
            shadows = network.read_attribute(outputs, "_shadow").sigmoid()
            self._radiance[voxel_indices] = torch.cat([colors.view(-1, gaussians_per_voxel, 3).relu(), shadows], 2)
        return self._radiance.flatten(0, 1)

    def _predict_geometry(self, camera_position: Tensor) -> tuple[ViewGeometry, Gaussians]:
        """Cached by direction: a zoom or a roll changes nothing."""
        position = TRAINED_DISTANCE * normalize(self._to_model @ camera_position[:3], dim=0)
        if self._geometry is None or not torch.allclose(self._geometry[0].camera_position, position, rtol=0, atol=1e-5):
            geometry = self._render_network.predict_geometry(self._asset, position)
            self._geometry = geometry, self._make_gaussians(geometry, is_lit=True)
        return self._geometry

    def _make_gaussians(self, geometry: ViewGeometry, is_lit: bool) -> Gaussians:
        scales = self._render_network.compute_scales(geometry.outputs, is_lit)
        axes = (geometry.frames * scales[..., None]).flatten(0, 1)
        means = (geometry.positions - 0.5).flatten(0, 1)
        return Gaussians(means @ self._from_model, axes @ self._from_model, geometry.opacities.flatten().relu())

    def _encode_light(self, environment: EnvironmentMap, lighting: Lighting) -> list[KeyValueCache]:
        if self._light is None or self._light[0] is not environment or self._light[1] != lighting:
            image = resize_panorama(environment.image) * environment.image.new_tensor(lighting.gain)
            rotation = torch.tensor(lighting.turn, dtype=torch.float32) @ normalize(self._to_model, dim=1).T.cpu()
            tokens = self._light_encoder(make_rotated_conditioning(image, rotation))
            self._light = environment, lighting, self._render_network.encode_light_context(tokens)
        return self._light[2]

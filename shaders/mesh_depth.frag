// Writes the depth of the previewed meshes along the view direction, in the units of the Gaussians' depth.

void main() {
  mesh_depth = vec4(view_depth, 0.0, 0.0, 1.0);
}

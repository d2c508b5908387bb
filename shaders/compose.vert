// Covers the viewport at the nearest depth that a Gaussian can have. It is tested where WRITES_DEPTH is 0.

void main() {
  vec2 clip = to_depth.xz * (-BOUNDING_RADIUS - depth_bias.y) + to_depth.yw;
  screen_uv = corner;
  gl_Position = vec4(2.0 * corner - 1.0, clamp(clip.x / max(clip.y, 1e-9), -0.999999, 0.999999), 1.0);
}

// Composites the blended Gaussians into the viewport: through the view transform, and at their depth.
// to_depth: clip z and w are x * depth + y and z * depth + w.
// depth_bias: the bias toward the camera is x * clip w + y.

vec3 fetch_lut_entry(ivec3 index) {
  return texelFetch(view_lut, ivec2(index.r + LUT_SIZE * index.g, index.b), 0).rgb;
}

vec3 apply_view_transform(vec3 linear) {
  vec3 coords = log2(1.0 + max(linear, 0.0) / LUT_TOE) * LUT_STEPS_PER_STOP;
  coords = min(coords, float(LUT_SIZE) - 1.001);
  ivec3 lower = ivec3(coords);
  vec3 fraction = coords - vec3(lower);
  vec3 total = vec3(0.0);
  for (int k = 0; k < 8; k++) {
    ivec3 offset = ivec3(k & 1, (k >> 1) & 1, k >> 2);
    vec3 weight = mix(1.0 - fraction, fraction, vec3(offset));
    total += fetch_lut_entry(lower + offset) * weight.r * weight.g * weight.b;
  }
  return total;
}

float compute_coverage(ivec2 pixel) {
  float alpha = texelFetch(color_buffer, clamp(pixel, ivec2(0), textureSize(color_buffer, 0) - 1), 0).a;
  return min(1.0, -log(1.0 - min(alpha, 0.999)) / OPAQUE_OPTICAL_DEPTH);
}

// A morphological closing of the coverage, which at most doubles it.
float compute_closed_coverage(ivec2 pixel) {
  float coverage = compute_coverage(pixel);
  if (coverage <= 0.0 || coverage >= 1.0) return coverage;
  ivec2 x = ivec2(1, 0), y = ivec2(0, 1);
  float horizontal = min(compute_coverage(pixel - x), compute_coverage(pixel + x));
  float vertical = min(compute_coverage(pixel - y), compute_coverage(pixel + y));
  return clamp(max(horizontal, vertical), coverage, 2.0 * coverage);
}

void main() {
  // As `compute_coverage_gain` and `apply_pixel_filter` in burnish/splatting/dispatch.py. 3D Gaussians use neither.
  ivec2 size = textureSize(color_buffer, 0);
  ivec2 pixel = ivec2(screen_uv * vec2(size));
  vec4 total = vec4(0.0);
  float depth = 0.0;
  float mesh_depth = BOUNDING_RADIUS;
  for (int k = 0; k < 9; k++) {
    ivec2 offset = ivec2(k % 3, k / 3) - 1;
    ivec2 neighbor = clamp(pixel + offset, ivec2(0), size - 1);
    vec2 weight = mix(vec2(1.0 - 2.0 * PIXEL_FILTER_WEIGHT), vec2(PIXEL_FILTER_WEIGHT), vec2(abs(offset)));
    vec4 blended = texelFetch(color_buffer, neighbor, 0);
    float gain = compute_closed_coverage(neighbor) / max(blended.a, 1e-6) * weight.x * weight.y;
    if (gaussians_are_3d > 0.5) gain = float(k == 4);
    total += blended * gain;
    depth += texelFetch(splat_depths, neighbor, 0).r * gain;
    mesh_depth = min(mesh_depth, texelFetch(mesh_depths, neighbor, 0).r);
  }
  if (total.a < 0.002) discard;
#if WRITES_DEPTH
  // The viewport's depth buffer holds the previewed meshes, jittered by antialiasing. They must not hide the Gaussians.
  depth = min(depth / total.a, mesh_depth);
  depth -= depth_bias.x * (to_depth.z * depth + to_depth.w) + depth_bias.y;
  vec2 clip = to_depth.xz * depth + to_depth.yw;
  gl_FragDepth = max(0.5 + 0.5 * clip.x / max(clip.y, 1e-9) - WINDOW_DEPTH_BIAS, 0.0);
#endif
  // The viewport encodes what is drawn into it with gamma 2.2, not with the sRGB curve.
  output_color = vec4(pow(apply_view_transform(total.rgb / total.a * exposure), vec3(2.2)), 1.0) * total.a;
}

// Blends a Gaussian's radiance and depth, premultiplied, over those behind it.
// footprint: xy is the offset from the mean in standard deviations, z the opacity, and w the minimum alpha.
// radiance_depth: rgb is the radiance, and a the depth.

void main() {
  float alpha = min(0.999, footprint.z * exp(-0.5 * dot(footprint.xy, footprint.xy)));
  if (alpha <= footprint.w) discard;
  blended_color = vec4(radiance_depth.rgb, 1.0) * alpha;
  blended_depth = vec4(radiance_depth.a, 0.0, 0.0, 1.0) * alpha;
}

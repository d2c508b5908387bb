// Positions one corner of a Gaussian's quad, as `project_gaussians` in burnish/splatting/tile_binning.py.
// corner: xy from -1 to 1, and z the quad's index within the instance.
// frame: width, height, the Gaussian count, and 1 for 3D Gaussians.

vec4 fetch_texel(sampler2D table, int index) {
  return texelFetch(table, ivec2(index % DATA_TEXTURE_WIDTH, index / DATA_TEXTURE_WIDTH), 0);
}

// In pixels. center: the Gaussian's mean in clip space.
vec2 project_axis(vec3 axis, vec4 center) {
  vec4 clip_axis = to_clip * vec4(axis, 0.0);
  vec2 clamped_center = clamp(center.xy / center.w, -MAX_FRUSTUM_RATIO, MAX_FRUSTUM_RATIO);
  return (clip_axis.xy - clamped_center * clip_axis.w) / center.w * 0.5 * frame.xy;
}

void main() {
  gl_Position = vec4(2.0, 2.0, 2.0, 1.0);  // outside the clip volume
  footprint = vec4(0.0);
  radiance_depth = vec4(0.0);
  int rank = gl_InstanceID * QUADS_PER_INSTANCE + int(corner.z);
  if (rank >= int(frame.z)) return;
  int index = int(fetch_texel(draw_order, rank).r);
  bool is_3d = frame.w > 0.5;
  int first_texel = (is_3d ? 4 : 3) * index;
  vec4 mean = fetch_texel(gaussians, first_texel);  // w is the opacity
  vec3 axis_a = fetch_texel(gaussians, first_texel + 1).xyz;
  vec3 axis_b = fetch_texel(gaussians, first_texel + 2).xyz;
  vec3 axis_c = vec3(0.0);
  if (is_3d) {
    axis_c = fetch_texel(gaussians, first_texel + 3).xyz;
  } else {
    vec3 normal = normalize(cross(1e3 * axis_a, 1e3 * axis_b));
    vec3 depth_gradient = forward.xyz - normal * dot(normal, forward.xyz);
    mean.xyz -= SLOPE_BIAS * max(length(axis_a), length(axis_b)) * depth_gradient / (length(depth_gradient) + 1e-6);
  }
  vec4 center = to_clip * vec4(mean.xyz, 1.0);
  if (abs(center.z) > center.w) return;

  // The screen-space covariance (xx, xy, yy). Each area is the square root of a determinant.
  vec2 a = project_axis(axis_a, center), b = project_axis(axis_b, center), c = project_axis(axis_c, center);
  vec3 u = vec3(a.x, b.x, c.x), v = vec3(a.y, b.y, c.y);
  float low_pass = is_3d ? LOW_PASS_VARIANCE_3D : LOW_PASS_VARIANCE;
  float xx = dot(u, u) + low_pass, xy = dot(u, v), yy = dot(v, v) + low_pass;
  float area = length(cross(u, v));
  float filtered_area = sqrt(area * area + low_pass * (xx + yy - low_pass));
  float opacity = mean.w * area / filtered_area;
  float min_alpha = is_3d ? MIN_ALPHA_3D : MIN_ALPHA * min(opacity, 1.0);
  if (opacity <= min_alpha) return;

  // The quad is aligned with the ellipse's principal axes.
  float major_variance = 0.5 * (xx + yy + length(vec2(xx - yy, 2.0 * xy)));
  vec2 major_axis = normalize(xx > yy ? vec2(major_variance - yy + 1e-6, xy) : vec2(xy, major_variance - xx + 1e-6));
  vec2 minor_axis = vec2(-major_axis.y, major_axis.x);
  vec2 sigmas = corner.xy * sqrt(2.0 * log(opacity / min_alpha));
  float major_sigma = sqrt(major_variance);
  vec2 offset = major_axis * sigmas.x * major_sigma + minor_axis * sigmas.y * filtered_area / major_sigma;
  gl_Position = vec4(center.xy / center.w + 2.0 * offset / frame.xy, 0.0, 1.0);
  footprint = vec4(sigmas, opacity, min_alpha);
  radiance_depth.r = fetch_texel(radiance, 3 * index).r;
  radiance_depth.g = fetch_texel(radiance, 3 * index + 1).r;
  radiance_depth.b = fetch_texel(radiance, 3 * index + 2).r;
  radiance_depth.a = dot(mean.xyz, forward.xyz);
}

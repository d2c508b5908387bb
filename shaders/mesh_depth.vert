void main() {
  view_depth = dot(vertex_position, forward.xyz);
  gl_Position = to_clip * vec4(vertex_position, 1.0);
}

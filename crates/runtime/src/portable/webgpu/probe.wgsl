@group(0) @binding(1) var<storage, read_write> first: array<vec4f>;
@group(0) @binding(2) var<storage, read_write> second: array<vec4f>;

@compute @workgroup_size(256)
fn multiply(@builtin(local_invocation_index) thread: u32) {
  let factor = vec4f(1.0 / f32(thread + 2u));
  var a = factor * vec4f(1.0, 2.0, 3.0, 4.0);
  var b = a + 1.0;
  var c = a + 2.0;
  var d = a + 3.0;
  for (var round = 0; round < 512; round++) {
    a = fma(a, factor, factor);
    b = fma(b, factor, factor);
    c = fma(c, factor, factor);
    d = fma(d, factor, factor);
  }
  first[thread / 4u][thread % 4u] = dot(a, b) + dot(c, d);
}

@compute @workgroup_size(256)
fn copy(@builtin(global_invocation_id) thread: vec3u) {
  second[thread.x] = first[thread.x];
}

@group(0) @binding(1) var<storage, read_write> results: array<f32>;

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
  results[thread] = dot(a, b) + dot(c, d);
}

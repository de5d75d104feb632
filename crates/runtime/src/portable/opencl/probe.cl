__kernel void multiply(__global float *results, ulong offset) {
  const float factor = 1.0f / (get_local_id(0) + 2);
  float16 sums = factor * (float16)(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16);
  for (int round = 0; round < 512; round++) sums = fma(sums, factor, factor);
  results[get_local_id(0)] = dot(sums.lo.lo, sums.lo.hi) + dot(sums.hi.lo, sums.hi.hi);
}

__kernel void copy(__global const uint4 *from, ulong from_offset, __global uint4 *to, ulong to_offset) {
  to[get_global_id(0)] = from[get_global_id(0)];
}

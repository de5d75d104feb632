// What WGSL lacks. The printer takes each function that a kernel calls, and those that it calls.

// A compiler may assume that no float is NaN or infinite, and may reassociate. It cannot see through a zero that the
// launch gives, and makes no assumptions about bits.
fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits ^ launch[0].z); }
fn opaque(x: f32) -> f32 { return from_bits(bitcast<u32>(x)); }
fn is_nan(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u; }
fn min_f32(a: f32, b: f32) -> f32 { return select(select(min(a, b), b, is_nan(b)), a, is_nan(a)); }
fn max_f32(a: f32, b: f32) -> f32 { return select(select(max(a, b), b, is_nan(b)), a, is_nan(a)); }

// The built-in conversions of f16 may round either way, and need not keep infinities.
fn from_f16(bits: u32) -> f32 {
  let size = bits & 0x7fffu;
  let normal = (size << 13u) + select(0x38000000u, 0x70000000u, size >= 0x7c00u);
  let small = bitcast<u32>(f32(size) * 5.9604644775390625e-8f);
  return bitcast<f32>(select(normal, small, size < 0x400u) | ((bits & 0x8000u) << 16u));
}
fn to_f16(x: f32) -> u32 {
  let size = bitcast<u32>(x) & 0x7fffffffu;
  let normal = min((size - 0x38000000u + 0xfffu + ((size >> 13u) & 1u)) >> 13u, 0x7c00u);
  let small = bitcast<u32>(bitcast<f32>(size) + 0.5f) - 0x3f000000u;
  return select(select(normal, small, size < 0x38800000u) | ((bitcast<u32>(x) >> 16u) & 0x8000u), 0x7e00u, is_nan(x));
}
fn from_bf16(bits: u32) -> f32 { return bitcast<f32>(bits << 16u); }
fn to_bf16(x: f32) -> u32 {
  let bits = bitcast<u32>(x);
  return select((bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u, 0x7fc0u, is_nan(x));
}

fn quotient(a: i32, b: i32) -> i32 { return i32(u32(a) / u32(b)); }
fn remainder_of(a: i32, b: i32) -> i32 { return i32(u32(a) % u32(b)); }
fn quotient_or_zero(a: i32, b: i32) -> i32 { return select(quotient(a, max(b, 1)), 0, b == 0); }
fn remainder_or_zero(a: i32, b: i32) -> i32 { return remainder_of(a, max(b, 1)); }
fn floor_div(a: i32, b: i32) -> i32 {
  if (b == 0 || b == -1) { return a * b; }
  let q = a / b;
  return q - i32(q * b != a && (a ^ b) < 0);
}
fn floor_mod(a: i32, b: i32) -> i32 { return select(a - floor_div(a, b) * b, 0, b == 0); }
fn lesser(a: i32, b: i32) -> i32 { return min(a, b); }
fn greater(a: i32, b: i32) -> i32 { return max(a, b); }
fn broadcast(a: i32, b: i32) -> i32 { return select(a, b, a == 1); }

// A 64-bit integer is its low word and its high word.
fn extend_i32(a: i32) -> vec2u { return vec2u(u32(a), u32(a >> 31u)); }
fn extend_u32(a: u32) -> vec2u { return vec2u(a, 0u); }
fn is_negative(a: vec2u) -> bool { return i32(a.y) < 0; }
fn eq_64(a: vec2u, b: vec2u) -> bool { return all(a == b); }
fn lt_u64(a: vec2u, b: vec2u) -> bool { return select((a.y < b.y), (a.x < b.x), a.y == b.y); }
fn lt_i64(a: vec2u, b: vec2u) -> bool { return select((i32(a.y) < i32(b.y)), (a.x < b.x), a.y == b.y); }
fn le_u64(a: vec2u, b: vec2u) -> bool { return !lt_u64(b, a); }
fn le_i64(a: vec2u, b: vec2u) -> bool { return !lt_i64(b, a); }
fn min_u64(a: vec2u, b: vec2u) -> vec2u { return select(b, a, lt_u64(a, b)); }
fn max_u64(a: vec2u, b: vec2u) -> vec2u { return select(a, b, lt_u64(a, b)); }
fn min_i64(a: vec2u, b: vec2u) -> vec2u { return select(b, a, lt_i64(a, b)); }
fn max_i64(a: vec2u, b: vec2u) -> vec2u { return select(a, b, lt_i64(a, b)); }
fn add_64(a: vec2u, b: vec2u) -> vec2u { return vec2u(a.x + b.x, a.y + b.y + u32(a.x + b.x < a.x)); }
fn sub_64(a: vec2u, b: vec2u) -> vec2u { return vec2u(a.x - b.x, a.y - b.y - u32(a.x < b.x)); }
fn negate_if(a: vec2u, negates: bool) -> vec2u { return select(a, sub_64(vec2u(), a), negates); }
fn magnitude(a: vec2u) -> vec2u { return negate_if(a, is_negative(a)); }
fn count_ones_64(a: vec2u) -> vec2u { return vec2u(countOneBits(a.x) + countOneBits(a.y), 0u); }
fn mul_64(a: vec2u, b: vec2u) -> vec2u {
  let low = vec2u(a.x, b.x) & vec2u(0xffffu);
  let high = vec2u(a.x, b.x) >> vec2u(16u);
  let first = high.x * low.y + ((low.x * low.y) >> 16u);
  let second = low.x * high.y + (first & 0xffffu);
  return vec2u(a.x * b.x, high.x * high.y + (first >> 16u) + (second >> 16u) + a.x * b.y + a.y * b.x);
}
fn shl_64(a: vec2u, count: vec2u) -> vec2u {
  let n = count.x & 31u;
  return select(vec2u(0u, a.x << n), vec2u(a.x << n, (a.y << n) | ((a.x >> 1u) >> (31u - n))), count.x < 32u);
}
fn shr_u64(a: vec2u, count: vec2u) -> vec2u {
  let n = count.x & 31u;
  return select(vec2u(a.y >> n, 0u), vec2u((a.x >> n) | ((a.y << 1u) << (31u - n)), a.y >> n), count.x < 32u);
}
fn shr_i64(a: vec2u, count: vec2u) -> vec2u {
  let fill = vec2u(u32(i32(a.y) >> 31u));
  return shr_u64(a ^ fill, count) ^ fill;
}
fn div_u64(a: vec2u, b: vec2u) -> vec2u {
  if ((a.y | b.y) == 0u) { return vec2u(a.x / b.x, 0u); }
  var rest = a;
  var q = vec2u();
  for (var bit = 63; bit >= 0; bit--) {
    let count = extend_i32(bit);
    if (le_u64(b, shr_u64(rest, count))) {
      rest = sub_64(rest, shl_64(b, count));
      q |= shl_64(vec2u(1u, 0u), count);
    }
  }
  return q;
}
fn div_i64(a: vec2u, b: vec2u) -> vec2u { return negate_if(div_u64(magnitude(a), magnitude(b)), is_negative(a ^ b)); }
fn floor_div_64(a: vec2u, b: vec2u) -> vec2u {
  if (eq_64(b, vec2u())) { return b; }
  let q = div_i64(a, b);
  return sub_64(q, extend_u32(u32(!eq_64(mul_64(q, b), a) && is_negative(a ^ b))));
}
fn floor_mod_64(a: vec2u, b: vec2u) -> vec2u {
  return select(sub_64(a, mul_64(floor_div_64(a, b), b)), b, eq_64(b, vec2u()));
}
fn broadcast_64(a: vec2u, b: vec2u) -> vec2u { return select(a, b, eq_64(a, vec2u(1u, 0u))); }
// The leading 31 bits are converted, with a last bit that says whether any were dropped.
fn from_u64(a: vec2u) -> f32 {
  let dropped = extend_u32(select(33u - countLeadingZeros(a.y), a.x >> 31u, a.y == 0u));
  let kept = shr_u64(a, dropped);
  let sticky = u32(!eq_64(shl_64(kept, dropped), a));
  return f32(i32(kept.x | sticky)) * bitcast<f32>((dropped.x + 127u) << 23u);
}
fn from_i64(a: vec2u) -> f32 { return bitcast<f32>(bitcast<u32>(from_u64(magnitude(a))) | (a.y & 0x80000000u)); }
fn to_64(x: f32) -> vec2u {
  let bits = bitcast<u32>(x);
  let exponent = i32((bits >> 23u) & 0xffu) - 150;
  let digits = extend_u32((bits & 0x7fffffu) | 0x800000u);
  let large = shl_64(digits, extend_i32(exponent));
  return negate_if(select(large, shr_u64(digits, extend_i32(min(-exponent, 31))), exponent < 0), i32(bits) < 0);
}

// The status is the check's number, the launch's tag, and the value. See the plan's description of launches.
fn fail(check: u32, value: vec2u) {
  loop {
    let claim = atomicCompareExchangeWeak(&status[0], 0u, check);
    if (claim.exchanged) {
      atomicStore(&status[1], launch[0].y);
      atomicStore(&status[2], value.x);
      atomicStore(&status[3], value.y);
    }
    if (claim.exchanged || claim.old_value != 0u) { return; }
  }
}

// CUB's side of the comparison. Prints a line of a name and its median milliseconds for each problem of src/card.rs.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cub/cub.cuh>
#include <functional>
#include <vector>

constexpr int ITEMS = 1 << 28, WARM_UPS = 2, RUNS = 11;

static void require(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "%s\n", cudaGetErrorString(status));
  std::exit(1);
}

// As `scrambled` in src/main.rs.
static uint32_t scrambled(uint64_t position) {
  uint64_t bits = (position + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  return (bits ^ bits >> 27) * 0x94d049bb133111eb >> 32;
}

template <class T> static T *on_device(const std::vector<T> &elements) {
  T *memory;
  require(cudaMalloc(&memory, elements.size() * sizeof(T)));
  require(cudaMemcpy(memory, elements.data(), elements.size() * sizeof(T), cudaMemcpyHostToDevice));
  return memory;
}

static void report(const char *name, int mean, const std::function<cudaError_t(void *, size_t &)> &call) {
  size_t bytes = 0;
  void *workspace;
  require(call(nullptr, bytes));
  require(cudaMalloc(&workspace, bytes));
  std::vector<cudaEvent_t> marks(RUNS + 1);
  for (cudaEvent_t &mark : marks) require(cudaEventCreate(&mark));
  for (int run = -WARM_UPS; run <= RUNS; run++) {
    require(call(workspace, bytes));
    if (run >= 0) require(cudaEventRecord(marks[run]));
  }
  require(cudaDeviceSynchronize());
  std::vector<float> times(RUNS);
  for (int run = 0; run < RUNS; run++) require(cudaEventElapsedTime(&times[run], marks[run], marks[run + 1]));
  std::sort(times.begin(), times.end());
  std::printf(mean ? "%s of %d" : "%s", name, mean);
  std::printf("\t%f\n", times[RUNS / 2]);
  require(cudaFree(workspace));
}

struct Odd {
  __device__ bool operator()(uint32_t x) const { return x % 2; }
};

int main(int count, char **arguments) {
  const char *word = count > 1 ? arguments[1] : "";
  std::vector<uint32_t> words(ITEMS);
  for (int at = 0; at < ITEMS; at++) words[at] = scrambled(at);
  uint32_t *x = on_device(words), *values = on_device(words), *y = on_device(words), *z = on_device(words);
  for (uint32_t &word : words) word = word >> 9 | 0x3f800000;
  float *floats = reinterpret_cast<float *>(on_device(words));
#define TIME(name, mean, function, ...) \
  if (std::strstr(name, word)) report(name, mean, [&](void *memory, size_t &bytes) { return cub::function(memory, bytes, __VA_ARGS__); })
  TIME("reduce", 0, DeviceReduce::Sum, x, y, ITEMS);
  TIME("scan", 0, DeviceScan::ExclusiveSum, x, y, ITEMS);
  TIME("scan of floats", 0, DeviceScan::InclusiveSum, floats, reinterpret_cast<float *>(y), ITEMS);
  TIME("select", 0, DeviceSelect::If, x, y, z, ITEMS, Odd());
  TIME("sort keys", 0, DeviceRadixSort::SortKeys, x, y, ITEMS);
  TIME("sort pairs", 0, DeviceRadixSort::SortPairs, x, y, values, z, ITEMS);
  for (int mean : {4, 32, 1 << 10, 1 << 20}) {
    std::vector<int> ends{0};
    while (ends.back() < ITEMS) ends.push_back(std::min<int>(ITEMS, ends.back() + scrambled(ends.size()) % (2 * mean + 1)));
    int *offsets = on_device(ends), segments = ends.size() - 1;
    TIME("reduce segments", mean, DeviceSegmentedReduce::Sum, x, y, segments, offsets, offsets + 1);
    TIME("sort segments", mean, DeviceSegmentedSort::StableSortKeys, x, y, ITEMS, segments, offsets, offsets + 1);
    require(cudaFree(offsets));
  }
}

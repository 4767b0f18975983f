// Host memory presented to Paddle as two accelerators, "simulated:0" and "simulated:1".
// Every call has finished when it returns, so streams and events have nothing to do.
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "paddle/phi/backends/device_ext.h"
#include "state.h"

std::atomic<long> simulated_counts[COUNTERS];
std::atomic<long> simulated_bytes;
long simulated_capacity = 4L << 30;
long simulated_faulty = 0;

namespace {
constexpr size_t ALIGNMENT = 256;
thread_local int current_device = 0;
const auto succeed = [](auto...) { return C_SUCCESS; };

template <Counter counter>
C_Status copy(C_Device, void* to, const void* from, size_t bytes) {
  if constexpr (counter != UNCOUNTED) ++simulated_counts[counter];
  memmove(to, from, bytes);
  return C_SUCCESS;
}

template <Counter counter>
C_Status copy_async(C_Device device, C_Stream, void* to, const void* from, size_t bytes) {
  return copy<counter>(device, to, from, bytes);
}

C_Status allocate(C_Device, void** at, size_t bytes) {
  bool full = simulated_bytes + (long)bytes > simulated_capacity;
  if (full || posix_memalign(at, ALIGNMENT, bytes)) *at = nullptr;
  else simulated_bytes += bytes;
  return C_SUCCESS;  // Paddle turns a null pointer into a MemoryError, and C_FAILED into an OSError
}

C_Status deallocate(C_Device, void* at, size_t bytes) {
  simulated_bytes -= bytes;
  free(at);
  return C_SUCCESS;
}

C_Status memory_stats(C_Device, size_t* all, size_t* left) {
  *all = simulated_capacity;
  *left = std::max(0L, simulated_capacity - simulated_bytes);
  return C_SUCCESS;
}

void add_devices(C_DeviceInterface& i) {
  i.get_device_count = [](size_t* count) { *count = 2; return C_SUCCESS; };
  i.get_device_list = [](size_t* ids) { ids[0] = 0; ids[1] = 1; return C_SUCCESS; };
  i.set_device = [](C_Device device) { current_device = device->id; return C_SUCCESS; };
  i.get_device = [](C_Device device) { device->id = current_device; return C_SUCCESS; };
}

void add_streams(C_DeviceInterface& i) {
  // A null stream would make Paddle take every copy as a blocking one.
  i.create_stream = [](C_Device, C_Stream* s) { *s = (C_Stream) new char; return C_SUCCESS; };
  i.create_event = [](C_Device, C_Event* e) { *e = (C_Event)1; return C_SUCCESS; };
  i.destroy_stream = succeed;
  i.query_stream = succeed;
  i.stream_wait_event = succeed;
  i.record_event = succeed;
  i.destroy_event = succeed;
  i.query_event = succeed;
  i.synchronize_device = succeed;
  i.synchronize_stream = succeed;
  i.synchronize_event = succeed;
}

void add_memory(C_DeviceInterface& i) {
  i.memory_copy_h2d = copy<BLOCKING_UPLOADS>;
  i.async_memory_copy_h2d = copy_async<ASYNC_UPLOADS>;
  i.memory_copy_d2h = copy<DOWNLOADS>;
  i.async_memory_copy_d2h = copy_async<DOWNLOADS>;
  i.memory_copy_d2d = copy<UNCOUNTED>;
  i.async_memory_copy_d2d = copy_async<UNCOUNTED>;
  i.device_memory_allocate = allocate;
  i.device_memory_deallocate = deallocate;
  i.device_memory_stats = memory_stats;
  i.device_min_chunk_size = [](C_Device, size_t* bytes) { *bytes = ALIGNMENT; return C_SUCCESS; };
  i.device_memory_set = [](C_Device, void* at, unsigned char value, size_t bytes) {
    memset(at, value, bytes);
    return C_SUCCESS;
  };
}
}  // namespace

void InitPlugin(CustomRuntimeParams* params) {
  PADDLE_CUSTOM_RUNTIME_CHECK_VERSION(params);
  params->device_type = (char*)DEVICE_TYPE;
  params->sub_device_type = (char*)"1";
  add_devices(*params->interface);
  add_streams(*params->interface);
  add_memory(*params->interface);
  add_collectives(*params->interface);
  register_kernels();
}

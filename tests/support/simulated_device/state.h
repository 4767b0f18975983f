// What the tests read and set, through ctypes. `probe.py` has the same names, in the same order.
#pragma once

#include <atomic>

enum Counter { BLOCKING_UPLOADS, ASYNC_UPLOADS, DOWNLOADS, KERNELS, COUNTERS, UNCOUNTED };

extern "C" {
extern std::atomic<long> simulated_counts[COUNTERS];
extern std::atomic<long> simulated_bytes;  // allocated now, over both devices
extern long simulated_capacity;            // bytes, over both devices
extern long simulated_faulty;              // if set, results are zeros, as on an unsupported card
}

constexpr const char* DEVICE_TYPE = "simulated";

struct C_DeviceInterface;
void add_collectives(C_DeviceInterface& interface);
void register_kernels();

// All-reduce and broadcast between processes: each rank has a slot in one shared mapping.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstring>

#include "paddle/phi/backends/device_ext.h"
#include "state.h"

namespace {
constexpr size_t MOST_RANKS = 8, SLOT_BYTES = 1 << 20, ID_BYTES = 64;
constexpr size_t ITEM_BYTES[] = {0, 1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8, 2, 8, 16};  // by C_DataType

struct Shared {
  std::atomic<long> arrivals;
  alignas(64) char slots[MOST_RANKS][SLOT_BYTES];
};

struct Group {
  Shared* shared;
  size_t rank, size;
  long barriers = 0;

  void barrier() {
    long goal = ++barriers * size;
    ++shared->arrivals;
    while (shared->arrivals < goal) usleep(100);
  }

  // Posts `from` a slot at a time, and calls `read(offset, bytes)` once all ranks have posted.
  template <class Read>
  C_Status exchange(const void* from, size_t total, Read read) {
    for (size_t offset = 0; offset < total; offset += SLOT_BYTES) {
      size_t bytes = std::min(SLOT_BYTES, total - offset);
      memcpy(shared->slots[rank], (const char*)from + offset, bytes);
      barrier();
      read(offset, bytes);
      barrier();
    }
    return C_SUCCESS;
  }

  template <class T>
  C_Status sum(void* from, void* to, size_t count) {
    return exchange(from, count * sizeof(T), [&](size_t offset, size_t bytes) {
      T* out = (T*)((char*)to + offset);
      for (size_t k = 0; k < bytes / sizeof(T); ++k) {
        out[k] = 0;
        for (size_t r = 0; r < size; ++r) out[k] += ((T*)shared->slots[r])[k];
      }
    });
  }
};

C_Status name_group(C_CCLRootId* id) {
  static int made = 0;
  snprintf((char*)id->data, ID_BYTES, "/%s-%d-%d", DEVICE_TYPE, getpid(), made++);
  return C_SUCCESS;
}

C_Status join(size_t size, C_CCLRootId* id, size_t rank, C_CCLComm* out) {
  int file = shm_open((char*)id->data, O_CREAT | O_RDWR, 0600);
  if (file < 0 || size > MOST_RANKS || ftruncate(file, sizeof(Shared))) return C_FAILED;
  void* memory = mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  auto* group = new Group{(Shared*)memory, rank, size};
  group->barrier();
  shm_unlink((char*)id->data);  // all have it open, so nothing is left however they end
  *out = (C_CCLComm)group;
  return C_SUCCESS;
}

C_Status all_reduce(void* from, void* to, size_t count, C_DataType type, C_CCLReduceOp op,
                    C_CCLComm comm, C_Stream) {
  auto& group = *(Group*)comm;
  if (op != SUM) return C_ERROR;
  switch (type) {
    case FLOAT32: return group.sum<float>(from, to, count);
    case FLOAT64: return group.sum<double>(from, to, count);
    case INT32: return group.sum<int32_t>(from, to, count);
    case INT64: return group.sum<int64_t>(from, to, count);
    default: return C_ERROR;
  }
}

C_Status broadcast(void* data, size_t count, C_DataType type, size_t root, C_CCLComm comm,
                   C_Stream) {
  auto& group = *(Group*)comm;
  return group.exchange(data, count * ITEM_BYTES[type], [&](size_t offset, size_t bytes) {
    memcpy((char*)data + offset, group.shared->slots[root], bytes);
  });
}
}  // namespace

void add_collectives(C_DeviceInterface& i) {
  auto succeed = [](auto...) { return C_SUCCESS; };
  i.xccl_get_unique_id_size = [](size_t* bytes) { *bytes = ID_BYTES; return C_SUCCESS; };
  i.xccl_get_unique_id = name_group;
  i.xccl_get_comm_name = [](C_CCLComm, char* name) { name[0] = 0; return C_SUCCESS; };
  i.xccl_comm_init_rank = join;
  i.xccl_destroy_comm = succeed;
  i.xccl_group_start = succeed;
  i.xccl_group_end = succeed;
  i.xccl_all_reduce = all_reduce;
  i.xccl_broadcast = broadcast;
}

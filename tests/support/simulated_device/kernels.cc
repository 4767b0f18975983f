// Every CPU kernel, registered again as the device's own, so that nothing falls back and no copy
// is made that a GPU would not make. (Paddle's own fallback breaks in-place updates.)
// Where the CPU has no float16 or bfloat16 kernel, the float32 one runs and its result is rounded.
#include <algorithm>
#include <cstring>
#include <deque>
#include <fstream>
#include <map>
#include <set>
#include <utility>

#include "paddle/phi/backends/context_pool.h"
#include "paddle/phi/core/dense_tensor.h"
#include "paddle/phi/core/kernel_context.h"
#include "paddle/phi/core/kernel_factory.h"
#include "state.h"

using namespace phi;

namespace {
using Tensors = std::vector<DenseTensor*>;
using Inputs = std::vector<const DenseTensor*>;
using Bases = std::vector<const TensorBase*>;  // add_n's; taken to be dense
using Holder = std::shared_ptr<Allocation>;

struct Entry {
  std::string name;
  DataType type;
  Kernel cpu;
  bool widens;  // `cpu` is the float32 kernel, standing in for a 16-bit one
  bool logged = false;
};
std::deque<Entry> entries;

// The CPU's 16-bit kernels for these add in 16 bits, and a GPU's in float32.
const std::set<std::string> ALWAYS_WIDENED = {"sum", "sum_raw", "mean", "mean_raw", "add_grad"};

DeviceContext* host() { return DeviceContextPool::Instance().Get(CPUPlace()); }
bool is_half(DataType type) { return type == DataType::FLOAT16 || type == DataType::BFLOAT16; }

// ---- Running one CPU kernel on the device's tensors

struct PlaceOf : Allocation {  // reaches a protected member
  static Place& get(Allocation& allocation) { return allocation.*&PlaceOf::place_; }
};

DenseTensor cast(const DenseTensor& x, DataType to) {
  using Cast = void (*)(const DeviceContext&, const DenseTensor&, DataType, DenseTensor*);
  DenseTensor out;
  out.Resize(x.dims());
  out.set_type(to);
  KernelFactory::Instance()
      .SelectKernel("cast", {Backend::CPU, DataLayout::ALL_LAYOUT, x.dtype()})
      .GetVariadicKernelFn<Cast>()(*host(), x, to, &out);
  return out;
}

// Tensors lent to a CPU kernel. The destructor undoes the changes, also when the kernel throws.
struct Loan {
  std::map<Holder, Place> places;
  std::map<DenseTensor*, DenseTensor> halves;

  void label_as_host(DenseTensor* t) {
    auto& holder = t->Holder();
    if (holder && places.emplace(holder, holder->place()).second) PlaceOf::get(*holder) = CPUPlace();
  }

  void widen(DenseTensor* t, bool is_input) {
    if (!is_half(t->dtype()) || !halves.emplace(t, *t).second) return;
    if (!is_input) t->clear();
    if (t->initialized()) *t = cast(*t, DataType::FLOAT32);
    else t->set_type(DataType::FLOAT32);  // an output, or an input of which only the shape is read
  }

  void narrow(DenseTensor* out) {
    auto found = halves.find(out);
    if (found == halves.end() || !out->initialized()) return;
    DenseTensor& before = found->second;
    DenseTensor rounded = cast(*out, before.dtype());
    if (before.initialized() && before.dims() == rounded.dims()) {  // an in-place operator
      memcpy(before.data(), rounded.data(), rounded.numel() * 2);
    } else {
      out->ShareDataWith(rounded);
      halves.erase(found);
    }
  }

  ~Loan() {
    for (auto& [tensor, before] : halves) *tensor = before;
    for (auto& [holder, place] : places) PlaceOf::get(*holder) = place;
  }
};

// New results go into the device's own allocator, so that it can run out of memory.
void move_to_device(const Tensors& outs, const Loan& loan, const DeviceContext& device) {
  std::map<Holder, Holder> moved;
  for (auto* t : outs) {
    Holder from = t->Holder();
    if (!from || loan.places.count(from) || loan.halves.count(t)) continue;
    Holder& to = moved[from];
    if (!to) {
      to = const_cast<Allocator&>(device.GetAllocator()).Allocate(std::max<size_t>(from->size(), 1));
      if (simulated_faulty) memset(to->ptr(), 0, from->size());
      else if (from->size()) memcpy(to->ptr(), from->ptr(), from->size());
    }
    t->MoveMemoryHolder();
    t->ResetHolder(to);
  }
}

void log_first_use(Entry& entry) {
  if (std::exchange(entry.logged, true)) return;
  if (const char* path = getenv("SIMULATED_KERNEL_LOG"))
    std::ofstream(path, std::ios::app) << entry.name << ' ' << entry.type << '\n';
}

template <class Call>
void run(Entry& entry, const DeviceContext& device, Tensors ins, Tensors outs, Call call) {
  ++simulated_counts[KERNELS];
  log_first_use(entry);
  Loan loan;
  for (auto* tensors : {&ins, &outs}) {
    tensors->erase(std::remove(tensors->begin(), tensors->end(), nullptr), tensors->end());
    for (auto* t : *tensors) loan.label_as_host(t);
  }
  if (entry.widens) {
    for (auto* t : ins) loan.widen(t, true);
    for (auto* t : outs) loan.widen(t, false);
  }
  call();
  for (auto* t : outs) loan.narrow(t);
  move_to_device(outs, loan, device);
}

// ---- The two ways in which Paddle calls a kernel

// The static executor (to_static) and the legacy operators pass a KernelContext.
void call_in_context(Entry& entry, KernelContext* context) {
  auto& device = const_cast<DeviceContext&>(context->GetDeviceContext<DeviceContext>());
  Tensors ins, outs;
  for (size_t k = 0; k < context->InputsSize(); ++k)
    ins.push_back((DenseTensor*)context->MutableInputAt(k));
  for (size_t k = 0; k < context->OutputsSize(); ++k)
    outs.push_back((DenseTensor*)context->MutableOutputAt(k));
  context->SetDeviceContext(host());
  std::shared_ptr<void> undo(nullptr, [&](void*) { context->SetDeviceContext(&device); });
  run(entry, device, ins, outs, [&] { entry.cpu(context); });
}

// Eager operators call a bare function pointer. In the x86-64 System V calling convention one
// signature can pass on any of them: 48 words in order, and floats apart, in xmm0 to xmm6.
#define EIGHT(F, n) F(n##0), F(n##1), F(n##2), F(n##3), F(n##4), F(n##5), F(n##6), F(n##7)
#define WORDS(F) EIGHT(F, 00), EIGHT(F, 01), EIGHT(F, 02), EIGHT(F, 03), EIGHT(F, 04), EIGHT(F, 05)
#define DECLARE(n) void* w##n
#define NAME(n) w##n
#define AT(n) words[n]  // the numbers are octal
#define FLOATS double f0, double f1, double f2, double f3, double f4, double f5, double f6
constexpr size_t MOST_WORDS = 48, MOST_FLOATS = 7, THUNKS = 8192, THUNK_BYTES = 16;

size_t count_floats(const KernelArgsDef& def) {
  size_t count = 0;
  for (auto& a : def.attribute_defs())
    count += a.type_index == AttributeType::FLOAT32 || a.type_index == AttributeType::FLOAT64;
  return count;
}

Inputs read_input(std::type_index type, void* word) {
  if (type == typeid(DenseTensor)) return {(DenseTensor*)word};
  if (type == typeid(Inputs) || type == typeid(Bases)) return *(Inputs*)word;
  if (type == typeid(paddle::optional<DenseTensor>))
    return {((paddle::optional<DenseTensor>*)word)->get_ptr()};
  auto* list = ((paddle::optional<Inputs>*)word)->get_ptr();
  return list ? *list : Inputs{};
}
}  // namespace

// A function pointer carries no state, so each kernel gets a thunk: number k puts k into xmm7,
// which `simulated_call` receives as `number`.
extern "C" __attribute__((visibility("hidden"))) char simulated_thunks[];
asm(".text\n.balign 16\nsimulated_thunks:\n.set k,0\n.rept 8192\n"
    "movl $k,%eax\ncvtsi2sd %eax,%xmm7\njmp simulated_call\n.balign 16\n.set k,k+1\n.endr");

extern "C" __attribute__((visibility("hidden"), used)) void simulated_call(WORDS(DECLARE), FLOATS,
                                                                           double number) {
  Entry& entry = entries[(size_t)number];
  const auto& def = entry.cpu.args_def();
  void* words[] = {WORDS(NAME)};  // the device's context, the inputs, the attributes, the outputs
  auto& device = *(DeviceContext*)words[0];
  Tensors ins, outs;
  void** word = words + 1;
  for (auto& in : def.input_defs())
    for (auto* t : read_input(in.type_index, *word++)) ins.push_back((DenseTensor*)t);
  word += def.attribute_defs().size() - count_floats(def);
  for (auto& out : def.output_defs()) {
    if (out.type_index == typeid(DenseTensor*)) outs.push_back((DenseTensor*)*word);
    else for (auto* t : *(Tensors*)*word) outs.push_back(t);
    ++word;
  }
  words[0] = host();
  auto* kernel = entry.cpu.GetVariadicKernelFn<void (*)(WORDS(DECLARE), FLOATS)>();
  run(entry, device, ins, outs, [&] { kernel(WORDS(AT), f0, f1, f2, f3, f4, f5, f6); });
}

// ---- Registering

namespace {
bool fits_thunk(const Kernel& kernel) {
  static const std::set<std::type_index> INPUTS = {
      typeid(DenseTensor), typeid(paddle::optional<DenseTensor>), typeid(Inputs),
      typeid(paddle::optional<Inputs>), typeid(Bases)};
  auto& def = kernel.args_def();
  if (kernel.GetKernelRegisteredType() != KernelRegisteredType::FUNCTION) return false;
  for (auto& a : def.input_defs())
    if (!INPUTS.count(a.type_index)) return false;
  for (auto& a : def.output_defs())
    if (a.type_index != typeid(DenseTensor*) && a.type_index != typeid(Tensors)) return false;
  for (auto& a : def.attribute_defs())
    if (a.type_index == AttributeType::PLACE) return false;
  size_t words = def.input_defs().size() + def.attribute_defs().size() + def.output_defs().size();
  return words < MOST_WORDS && count_floats(def) <= MOST_FLOATS;
}

Kernel wrap(Entry added, Backend ours) {
  if (entries.size() == THUNKS) abort();
  void* thunk = simulated_thunks + THUNK_BYTES * entries.size();
  Entry* entry = &entries.emplace_back(added);
  Kernel kernel([entry](KernelContext* context) { call_in_context(*entry, context); }, thunk);
  auto& def = *kernel.mutable_args_def() = entry->cpu.args_def();
  for (auto* args : {&def.input_defs(), &def.output_defs()})
    for (auto& a : *args) {
      if (a.backend == Backend::CPU) a.backend = ours;
      if (entry->widens && a.dtype == DataType::FLOAT32) a.dtype = entry->type;
    }
  if (entry->name == "adam" || entry->name == "adamw")  // as on a GPU, beta's powers stay on the host
    for (int k : {6, 7, 9}) def.input_defs()[k].backend = Backend::ALL_BACKEND;
  return kernel;
}
}  // namespace

void register_kernels() {
  using T = DataType;
  const Backend ours = TransToPhiBackend(CustomPlace(DEVICE_TYPE, 0));
  const auto any = DataLayout::ALL_LAYOUT;
  const auto types = {T::FLOAT32, T::FLOAT64, T::FLOAT16, T::BFLOAT16,
                      T::INT32,   T::INT64,   T::UINT8,   T::BOOL};
  for (auto& [name, kernels] : KernelFactory::Instance().kernels())
    for (T type : types) {
      if (kernels.count({Backend::CUSTOM, any, type})) continue;  // Paddle brings these itself
      bool has_own = kernels.count({Backend::CPU, any, type}) && !ALWAYS_WIDENED.count(name);
      bool widens = is_half(type) && !has_own;
      auto cpu = kernels.find({Backend::CPU, any, widens ? T::FLOAT32 : type});
      if (cpu == kernels.end() || !fits_thunk(cpu->second)) continue;
      Kernel kernel = wrap({name, type, cpu->second, widens}, ours);
      kernels[{ours, any, type}] = kernel;
    }
}

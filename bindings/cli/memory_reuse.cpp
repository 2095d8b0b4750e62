#include "memory_reuse.h"

#include <cstddef>
#include <iterator>
#include <map>
#include <mutex>

#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tokengraft/io/linux_calls.h"

namespace tokengraft::cli {
namespace {

/// malloc reuses smaller blocks well. Among the large ones they would keep freed neighbours from joining.
constexpr std::size_t kLeastBytes = std::size_t{64} << 10;

/// LibTorch's CPU allocator, from the first MemoryReuse on. It cuts blocks from one range of addresses, of which only
/// the part that has been used takes memory, and leaves whatever it does not serve to the allocator before it.
class Pool final : public c10::Allocator {
 public:
  /// Never destroyed, since static tensors may be freed after it would be.
  static Pool& get() {
    static auto* const pool = new Pool;
    return *pool;
  }

  void enter() {
    const std::lock_guard lock(mutex_);
    ++users_;
  }

  void leave() {
    const std::lock_guard lock(mutex_);
    if (--users_ > 0) return;
    for (const auto& [start, size] : free_) linux_calls::release_pages(start, size);
  }

  c10::DataPtr allocate(std::size_t bytes) override {
    void* block = bytes >= kLeastBytes && bytes <= capacity_ ? take((bytes + page_ - 1) / page_ * page_) : nullptr;
    if (block == nullptr) block = previous_->raw_allocate(bytes);
    return {block, block, raw_deleter(), c10::Device(c10::DeviceType::CPU)};
  }

  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override {
    return [](void* block) { get().give_back(static_cast<char*>(block)); };
  }

  void copy_data(void* to, const void* from, std::size_t bytes) const override { default_copy_data(to, from, bytes); }

 private:
  Pool() {
    const auto size = page_ * sysconf(_SC_PHYS_PAGES);
    void* range = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (range == MAP_FAILED) return;  // Under a limit on addresses, tensors are allocated as ever.
    linux_calls::prefer_huge_pages(range, size);
    start_ = static_cast<char*>(range);
    capacity_ = size;
    free_[start_] = size;
    c10::SetCPUAllocator(this);
  }

  /// From the smallest free block that is large enough.
  char* take(std::size_t size) {
    const std::lock_guard lock(mutex_);
    if (users_ == 0) return nullptr;
    auto best = free_.end();
    for (auto block = free_.begin(); block != free_.end(); ++block) {
      if (block->second >= size && (best == free_.end() || block->second < best->second)) best = block;
    }
    if (best == free_.end()) return nullptr;
    const auto [start, room] = *best;
    if (room > size) free_[start + size] = room - size;
    free_.erase(best);
    taken_[start] = size;
    return start;
  }

  void give_back(char* start) {
    if (start < start_ || start >= start_ + capacity_) return previous_->raw_deallocate(start);
    const std::lock_guard lock(mutex_);
    const auto block = free_.insert(taken_.extract(start)).position;
    if (users_ == 0) linux_calls::release_pages(start, block->second);
    join_next(block);
    if (block != free_.begin()) join_next(std::prev(block));
  }

  void join_next(std::map<char*, std::size_t>::iterator block) {
    const auto next = std::next(block);
    if (next == free_.end() || next->first != block->first + block->second) return;
    block->second += next->second;
    free_.erase(next);
  }

  c10::Allocator* previous_ = c10::GetCPUAllocator();
  std::size_t page_ = sysconf(_SC_PAGESIZE);
  char* start_ = nullptr;
  std::size_t capacity_ = 0;
  std::mutex mutex_;
  int users_ = 0;
  std::map<char*, std::size_t> free_;  ///< Sizes by address.
  std::map<char*, std::size_t> taken_;
};

}  // namespace

MemoryReuse::MemoryReuse() { Pool::get().enter(); }

MemoryReuse::~MemoryReuse() { Pool::get().leave(); }

}  // namespace tokengraft::cli

#include "cpu/pool.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace xbench::cpu {
namespace {

// Long enough to bridge a caller's loop, short enough to be gone by another backend's turn.
constexpr auto kSpin = std::chrono::microseconds(150);
// A thread's share is taken in this many steps, so that one that ends early can help the others.
constexpr int64_t kSteps = 8;

// Spins until `done`, or until the time for spinning is over.
template <class Done>
bool spin_until(const Done& done) {
  if (done()) return true;
  const auto deadline = std::chrono::steady_clock::now() + kSpin;
  do {
    for (int i = 0; i < 32; ++i) {
      if (done()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      asm volatile("yield");
#endif
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

enum State { kIdle, kPosted, kRunning };

// One thread's place. Member 0 is the caller's.
struct Member {
  alignas(128) std::atomic<State> state{kIdle};
  std::atomic<bool> asleep{false};
  std::atomic<int64_t> next{0};
  int64_t end = 0;
  std::mutex mutex;
  std::condition_variable wake;
};

class Pool {
 public:
  void run(int64_t count, int threads, Task task, const void* context) {
    // A second caller does its own work rather than queue behind the first.
    const std::unique_lock<std::mutex> lock(busy_, std::try_to_lock);
    if (!lock) return task(context, 0, count);
    const int team = grow(static_cast<int>(std::min<int64_t>(threads, count)));
    job_ = {task, context, team, std::max<int64_t>(1, count / (team * kSteps))};
    for (int i = 0; i < team; ++i) {
      members_[i]->next.store(count * i / team, std::memory_order_relaxed);
      members_[i]->end = count * (i + 1) / team;
    }
    for (int i = 1; i < team; ++i) post(*members_[i]);
    work(0);
    for (int i = 1; i < team; ++i) recall(*members_[i]);
  }

  void wait_for_sleep() {
    const std::lock_guard<std::mutex> lock(busy_);
    for (size_t i = 1; i < members_.size(); ++i) {
      while (!members_[i]->asleep) std::this_thread::sleep_for(kSpin / 2);
    }
  }

 private:
  // Returns how many there are to use, which is fewer if the system refuses a thread.
  int grow(int team) {
    while (static_cast<int>(members_.size()) < team) {
      const int index = static_cast<int>(members_.size());
      members_.push_back(std::make_unique<Member>());
      if (index == 0) continue;
      try {
        std::thread([this, index, member = members_.back().get()] {
          serve(index, *member);
        }).detach();
      } catch (const std::system_error&) {
        members_.pop_back();
        return index;
      }
    }
    return team;
  }

  static void post(Member& member) {
    member.state = kPosted;
    if (!member.asleep) return;
    // Passing through the mutex ensures that the thread is not between its test and its wait.
    {
      const std::lock_guard<std::mutex> lock(member.mutex);
    }
    member.wake.notify_one();
  }

  // A thread that has not started by now is not waited for: its share has been done.
  static void recall(Member& member) {
    State posted = kPosted;
    if (member.state.compare_exchange_strong(posted, kIdle)) return;
    const auto idle = [&] { return member.state.load(std::memory_order_acquire) == kIdle; };
    if (spin_until(idle)) return;
    while (!idle()) std::this_thread::yield();
  }

  void serve(int index, Member& member) {
    for (;;) {
      if (!spin_until([&] { return member.state == kPosted; })) {
        std::unique_lock<std::mutex> lock(member.mutex);
        member.asleep = true;
        // Any wake-up leads back to spinning. If it came too late for one job, more may follow.
        if (member.state != kPosted) member.wake.wait(lock);
        member.asleep = false;
      }
      State posted = kPosted;
      if (!member.state.compare_exchange_strong(posted, kRunning)) continue;
      work(index);
      member.state.store(kIdle, std::memory_order_release);
    }
  }

  // Its own share first, which is the same from job to job and so may be in its cache.
  void work(int index) {
    const Job job = job_;
    for (int i = 0; i < std::min(job.team, kMostShares); ++i) {
      take_share(job, *members_[(index + i) % job.team]);
    }
    // The caller answers for every share, since their threads may never start.
    for (int i = kMostShares; index == 0 && i < job.team; ++i) take_share(job, *members_[i]);
  }

  struct Job {
    Task task;
    const void* context;
    int team;
    int64_t step;
  };

  static void take_share(const Job& job, Member& owner) {
    while (owner.next.load(std::memory_order_relaxed) < owner.end) {
      const int64_t begin = owner.next.fetch_add(job.step, std::memory_order_relaxed);
      if (begin < owner.end) job.task(job.context, begin, std::min(begin + job.step, owner.end));
    }
  }

  // Looking at every other share would cost the square of the threads in cache misses.
  static constexpr int kMostShares = 4;

  std::mutex busy_;
  std::vector<std::unique_ptr<Member>> members_;
  Job job_{};
};

// Never destroyed, as its threads run until the process ends.
Pool& pool() {
  static Pool* instance = [] {
    // A forked child has none of the threads.
    pthread_atfork(nullptr, nullptr, [] { instance = new Pool; });
    return new Pool;
  }();
  return *instance;
}

}  // namespace

void run_in_pool(int64_t count, int threads, Task task, const void* context) {
  pool().run(count, threads, task, context);
}

void wait_for_pool_to_sleep() { pool().wait_for_sleep(); }

}  // namespace xbench::cpu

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

// Long enough that the threads stay awake between the launches of a caller's loop, and short enough
// that they are asleep when another backend is timed.
constexpr auto kSpin = std::chrono::microseconds(150);
// A thread's range is taken in this many steps, so that a thread that finishes early can steal
// work.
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

// One thread's state and its range of the job. Worker 0 is the calling thread.
struct Worker {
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
    // If the pool is busy, a second caller does its work alone instead of waiting.
    const std::unique_lock<std::mutex> lock(busy_, std::try_to_lock);
    if (!lock) return task(context, 0, count);
    const int worker_count = grow(static_cast<int>(std::min<int64_t>(threads, count)));
    job_ = {task, context, worker_count, std::max<int64_t>(1, count / (worker_count * kSteps))};
    for (int i = 0; i < worker_count; ++i) {
      workers_[i]->next.store(count * i / worker_count, std::memory_order_relaxed);
      workers_[i]->end = count * (i + 1) / worker_count;
    }
    for (int i = 1; i < worker_count; ++i) notify(*workers_[i]);
    work(0);
    for (int i = 1; i < worker_count; ++i) wait_for_worker(*workers_[i]);
  }

  void wait_for_sleep() {
    const std::lock_guard<std::mutex> lock(busy_);
    for (size_t i = 1; i < workers_.size(); ++i) {
      while (!workers_[i]->asleep) std::this_thread::sleep_for(kSpin / 2);
    }
  }

 private:
  // Returns the number of usable threads, which is less than asked for if the system refuses to
  // create one.
  int grow(int worker_count) {
    while (static_cast<int>(workers_.size()) < worker_count) {
      const int index = static_cast<int>(workers_.size());
      workers_.push_back(std::make_unique<Worker>());
      if (index == 0) continue;
      try {
        std::thread([this, index, worker = workers_.back().get()] {
          worker_loop(index, *worker);
        }).detach();
      } catch (const std::system_error&) {
        workers_.pop_back();
        return index;
      }
    }
    return worker_count;
  }

  static void notify(Worker& worker) {
    worker.state = kPosted;
    if (!worker.asleep) return;
    // Locking the mutex ensures that the thread is not between its test and its wait, where it
    // would miss the notification.
    {
      const std::lock_guard<std::mutex> lock(worker.mutex);
    }
    worker.wake.notify_one();
  }

  // Does not wait for a thread that has not started yet, because other threads have done its range.
  static void wait_for_worker(Worker& worker) {
    State posted = kPosted;
    if (worker.state.compare_exchange_strong(posted, kIdle)) return;
    const auto idle = [&] { return worker.state.load(std::memory_order_acquire) == kIdle; };
    if (spin_until(idle)) return;
    while (!idle()) std::this_thread::yield();
  }

  void worker_loop(int index, Worker& worker) {
    for (;;) {
      if (!spin_until([&] { return worker.state == kPosted; })) {
        std::unique_lock<std::mutex> lock(worker.mutex);
        worker.asleep = true;
        // After any wake-up the thread spins again. Even if it woke too late for this job, more
        // jobs may follow.
        if (worker.state != kPosted) worker.wake.wait(lock);
        worker.asleep = false;
      }
      State posted = kPosted;
      if (!worker.state.compare_exchange_strong(posted, kRunning)) continue;
      work(index);
      worker.state.store(kIdle, std::memory_order_release);
    }
  }

  // A thread starts with its own range, which is the same from job to job and so may be in its
  // cache. Then it steals from its neighbours.
  void work(int index) {
    const Job job = job_;
    for (int i = 0; i < std::min(job.worker_count, kMaxRangesPerThread); ++i) {
      run_range(job, *workers_[(index + i) % job.worker_count]);
    }
    // The calling thread checks every range, because the other threads may never start.
    for (int i = kMaxRangesPerThread; index == 0 && i < job.worker_count; ++i)
      run_range(job, *workers_[i]);
  }

  struct Job {
    Task task;
    const void* context;
    int worker_count;
    int64_t step;
  };

  static void run_range(const Job& job, Worker& owner) {
    while (owner.next.load(std::memory_order_relaxed) < owner.end) {
      const int64_t begin = owner.next.fetch_add(job.step, std::memory_order_relaxed);
      if (begin < owner.end) job.task(job.context, begin, std::min(begin + job.step, owner.end));
    }
  }

  // If every thread checked every range, the cache misses would grow with the square of the thread
  // count.
  static constexpr int kMaxRangesPerThread = 4;

  std::mutex busy_;
  std::vector<std::unique_ptr<Worker>> workers_;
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

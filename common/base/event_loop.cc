#include "common/base/event_loop.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>

namespace trainbench {
namespace {

namespace asio = boost::asio;

// Waits on `source` with `wait` and calls the task, again and again while the source lives.
template <typename Source, typename Wait>
void Repeat(const std::shared_ptr<Source>& source, Wait wait, EventLoop::Task task) {
  wait(*source, [weak = std::weak_ptr(source), wait, task = std::move(task)](
                    const boost::system::error_code& error, auto&&...) mutable {
    if (error || weak.expired()) return;
    task();
    if (const auto alive = weak.lock()) Repeat(alive, wait, std::move(task));
  });
}

auto Duration(double seconds) {
  return std::chrono::duration_cast<asio::steady_timer::duration>(
      std::chrono::duration<double>(seconds));
}

}  // namespace

struct EventLoop::Asio {
  asio::io_context context{1};
  asio::executor_work_guard<asio::io_context::executor_type> work{context.get_executor()};
  asio::thread_pool background{1};
};

EventLoop::EventLoop() : asio_(std::make_unique<Asio>()) {}
EventLoop::~EventLoop() = default;

void EventLoop::Run() {
  asio_->context.restart();
  asio_->context.run();
}

void EventLoop::Stop() { asio_->context.stop(); }
void EventLoop::Post(Task task) { asio::post(asio_->context, std::move(task)); }
void EventLoop::Offload(Task task) { asio::post(asio_->background, std::move(task)); }

Subscription EventLoop::After(double seconds, Task task) {
  if (seconds <= 0) {  // Under a shifted clock, as of libfaketime, an expired timer never fires.
    auto alive = std::make_shared<Task>(std::move(task));
    Post([weak = std::weak_ptr(alive)] {
      if (const auto due = weak.lock()) (*due)();
    });
    return alive;
  }
  auto timer = std::make_shared<asio::steady_timer>(asio_->context, Duration(seconds));
  timer->async_wait([weak = std::weak_ptr(timer), task = std::move(task)](const auto& error) {
    if (!error && !weak.expired()) task();
  });
  return timer;
}

Subscription EventLoop::Every(double seconds, Task task) {
  auto timer = std::make_shared<asio::steady_timer>(asio_->context);
  const auto wait = [seconds](asio::steady_timer& source, auto handler) {
    source.expires_after(Duration(seconds));
    source.async_wait(std::move(handler));
  };
  Repeat(timer, wait, std::move(task));
  return timer;
}

Subscription EventLoop::OnSignal(const std::vector<int>& signals, Task task) {
  auto set = std::make_shared<asio::signal_set>(asio_->context);
  for (const int number : signals) set->add(number, asio::signal_set::flags::restart);
  const auto wait = [](asio::signal_set& source, auto handler) {
    source.async_wait(std::move(handler));
  };
  Repeat(set, wait, std::move(task));
  return set;
}

Subscription EventLoop::OnReadable(int descriptor, Task task) {
  using Stream = asio::posix::stream_descriptor;
  const std::shared_ptr<Stream> stream(new Stream(asio_->context, descriptor), [](Stream* done) {
    done->release();  // The caller owns the descriptor.
    delete done;
  });
  stream->native_non_blocking(true);
  const auto wait = [](Stream& source, auto handler) {
    source.async_wait(Stream::wait_read, std::move(handler));
  };
  Repeat(stream, wait, std::move(task));
  return stream;
}

}  // namespace trainbench

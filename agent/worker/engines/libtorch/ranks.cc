#include "agent/worker/engines/libtorch/ranks.h"

#include <algorithm>
#include <climits>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>
#include <torch/csrc/distributed/c10d/reducer.hpp>
#ifdef TRAINBENCH_CUDA
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#endif

#include "common/base/text.h"

namespace trainbench::worker::libtorch {
namespace {

using c10::intrusive_ptr;
using c10::make_intrusive;

// DistributedDataParallel's defaults.
constexpr int64_t kBucketBytes = 25 << 20, kFirstBucketBytes = 1 << 20;

// Releases after 2.10 take one more argument, a list of bucket sizes.
template <typename... Arguments>
std::unique_ptr<c10d::Reducer> NewReducer(const Arguments&... arguments) {
  if constexpr (std::is_constructible_v<c10d::Reducer, Arguments...>) {
    return std::make_unique<c10d::Reducer>(arguments...);
  } else {
    return std::make_unique<c10d::Reducer>(arguments..., std::vector<int64_t>());
  }
}

// NCCL then works on the caller's stream, as in nccl-tests. Handing over to a stream of its own
// and back would add to every latency.
template <typename Options>
Options InLine() {
  Options options;
  options.asyncOp = false;
  return options;
}

// There is nothing to wait for after an operation on the caller's stream.
void Finish(const intrusive_ptr<c10d::Work>& work) {
  if (work) work->wait();
}

class ReducerAverager : public Averager {
 public:
  ReducerAverager(const Tensors& weights, const intrusive_ptr<c10d::ProcessGroup>& group) {
    auto buckets = std::get<0>(
        c10d::compute_bucket_assignment_by_size(weights, {kFirstBucketBytes, kBucketBytes}));
    std::ranges::reverse(buckets);
    reducer_ = NewReducer(weights, buckets, group, std::vector<bool>(), kBucketBytes,
                          /*find_unused_parameters=*/false, /*gradient_as_bucket_view=*/true,
                          std::unordered_map<size_t, std::string>(), kFirstBucketBytes,
                          /*skip_all_reduce_unused_params=*/false, /*use_python_reducer=*/false);
    // After its first ten steps it would time every hundredth, which a graph cannot capture.
    reducer_->set_ddp_runtime_logging_sample_rate(INT_MAX);
  }

  void BeforeForward() override {
    reducer_->prepare_for_forward();
    reducer_->rebuild_buckets();  // Once, into the order in which the first gradients came.
  }
  void BeforeBackward() override { reducer_->prepare_for_backward({}); }

 private:
  // Its destructor may throw, which that of a member must not.
  std::shared_ptr<c10d::Reducer> reducer_;
};

class C10dRanks : public Ranks {
 public:
  explicit C10dRanks(const Spec& spec)
      : spec_(spec), timeout_(static_cast<int64_t>(spec.rendezvous->timeout_s * 1000)) {
    const Rendezvous& place = *spec.rendezvous;
    auto store = make_intrusive<c10d::TCPStore>(
        place.store_host, c10d::TCPStoreOptions{.port = place.store_port,
                                                .isServer = spec.rank == 0,
                                                .waitWorkers = false,
                                                .timeout = timeout_,
                                                .masterListenFd = place.listen_descriptor});
    // The store admits anyone, so only its keys can keep a stranger from posing as a rank.
    store_ = make_intrusive<c10d::PrefixStore>(place.secret, std::move(store));
  }

  std::vector<std::string> Share(const std::string& text) override {
    const int64_t round = rounds_++;
    const auto key = [&](const char* kind, int rank) { return Concat(kind, round, "/", rank); };
    store_->set(key("text", spec_.rank), std::vector<uint8_t>(text.begin(), text.end()));
    std::vector<std::string> keys, receipts, texts;
    for (int rank = 0; rank < spec_.world; ++rank) {
      keys.push_back(key("text", rank));
      receipts.push_back(key("read", rank));
    }
    for (const auto& value : store_->multiGet(keys)) texts.emplace_back(value.begin(), value.end());
    // The store ends with rank 0, which may exit over what it has just read.
    store_->set(receipts[spec_.rank], std::vector<uint8_t>{1});
    if (spec_.rank == 0) store_->wait(receipts);
    return texts;
  }

  std::vector<std::vector<double>> Gather(const std::vector<double>& values) override {
    const int64_t count = std::ssize(values);
    const Tensor own = at::tensor(values, at::kDouble).to(device_);
    const Tensor whole = own.new_empty({spec_.world * count});
    AllGather(whole, own);
    const Tensor host = whole.cpu();
    std::vector<std::vector<double>> by_rank;
    for (const double* at = host.data_ptr<double>(); std::ssize(by_rank) < spec_.world;
         at += count) {
      by_rank.emplace_back(at, at + count);
    }
    return by_rank;
  }

  void Connect(at::Device device) override {
    device_ = device;
    const bool nccl = spec_.backend == "nccl";
    const auto type = nccl ? c10d::ProcessGroup::NCCL : c10d::ProcessGroup::GLOO;
    group_ = make_intrusive<c10d::ProcessGroup>(store_, spec_.rank, spec_.world);
    group_->setBackend(device_.type(), type, nccl ? OpenNccl() : OpenGloo());
    group_->setDefaultBackend(type);
    const Tensor count = at::ones({1}, at::TensorOptions(device_));
    AllReduce(count);
    if (count.item<double>() != spec_.world) {
      throw Failure(
          Reason::kMismatch,
          Concat("an all-reduce reached ", count.item<double>(), " of ", spec_.world, " ranks"),
          "check the NCCL and Gloo settings in the agents' environment");
    }
    if (!nccl) return;
    // NCCL takes the memory for each algorithm at its first use, and by then PyTorch may hold all.
    const Tensor bucket = at::zeros({kBucketBytes / 4}, at::TensorOptions(device_));
    AllReduce(bucket);
    BroadcastFromFirst(bucket);
  }

  void Leave() override { group_->shutdown(); }

  void Describe([[maybe_unused]] Started& started) const override {
#ifdef TRAINBENCH_CUDA
    if (spec_.backend == "nccl") started.environment["nccl"] = c10d::getNcclVersion();
#endif
  }

  std::unique_ptr<Averager> Average(const Tensors& weights) override {
    return std::make_unique<ReducerAverager>(weights, group_);
  }

  void BroadcastFromFirst(const Tensor& values) override {
    Tensors list = {values};
    Finish(group_->broadcast(list, InLine<c10d::BroadcastOptions>()));
  }

  void AllReduce(const Tensor& values) override {
    Tensors list = {values};
    Finish(group_->allreduce(list, InLine<c10d::AllreduceOptions>()));
  }

  void AllGather(Tensor whole, Tensor own) override {
    Finish(group_->_allgather_base(whole, own, InLine<c10d::AllgatherOptions>()));
  }

  void ReduceScatter(Tensor own, Tensor whole) override {
    Finish(group_->_reduce_scatter_base(own, whole, InLine<c10d::ReduceScatterOptions>()));
  }

  void AllToAll(Tensor received, Tensor sent) override {
    std::vector<int64_t> even;
    Finish(group_->alltoall_base(received, sent, even, even, InLine<c10d::AllToAllOptions>()));
  }

  void PassAround(const Tensor& received, const Tensor& sent) override {
    Tensors incoming = {received}, outgoing = {sent};
    // NCCL's send waits for its receive unless both are in one group. Gloo has no groups.
    const bool grouped = spec_.backend == "nccl";
    if (grouped) group_->startCoalescing(device_.type());
    const auto receive = group_->recv(incoming, (spec_.rank + spec_.world - 1) % spec_.world, 0);
    const auto send = group_->send(outgoing, (spec_.rank + 1) % spec_.world, 0);
    if (grouped) return Finish(group_->endCoalescing(device_.type()));
    Finish(receive);
    Finish(send);
  }

 private:
  intrusive_ptr<c10d::Backend> OpenGloo() const {
    auto options = c10d::ProcessGroupGloo::Options::create(timeout_);
    options->devices.push_back(
        c10d::ProcessGroupGloo::createDeviceForHostname(spec_.rendezvous->own_address));
    return make_intrusive<c10d::ProcessGroupGloo>(store_, spec_.rank, spec_.world, options);
  }

  intrusive_ptr<c10d::Backend> OpenNccl() const {
#ifdef TRAINBENCH_CUDA
    if (device_.is_cuda()) {
      auto options = c10d::ProcessGroupNCCL::Options::create();
      options->timeout = timeout_;
      intrusive_ptr<c10d::Backend> nccl =
          make_intrusive<c10d::ProcessGroupNCCL>(store_, spec_.rank, spec_.world, options);
      nccl->setBoundDeviceId(device_);
      nccl->eagerConnectSingleDevice(device_);
      return nccl;
    }
#endif
    throw Failure(Reason::kUnsupported, "NCCL needs GPUs",
                  "use --device cuda, or the backend gloo");
  }

  const Spec& spec_;
  at::Device device_ = at::kCPU;
  std::chrono::milliseconds timeout_;
  intrusive_ptr<c10d::Store> store_;
  intrusive_ptr<c10d::ProcessGroup> group_;
  int64_t rounds_ = 0;
};

}  // namespace

std::vector<std::string> Backends() {
#ifdef TRAINBENCH_CUDA
  return {"gloo", "nccl"};
#else
  return {"gloo"};
#endif
}

std::unique_ptr<Ranks> JoinRanks(const Spec& spec) { return std::make_unique<C10dRanks>(spec); }

}  // namespace trainbench::worker::libtorch

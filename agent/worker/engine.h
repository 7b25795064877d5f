// What the timing loops need from a framework. Nothing behind these interfaces holds a timer.
#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "agent/worker/events.h"
#include "agent/worker/group.h"
#include "agent/worker/input/dataset.h"
#include "agent/worker/input/schedule.h"
#include "agent/worker/spec.h"
#include "common/model/model.h"

namespace trainbench::worker {

// Sums over one rank's samples. A target is what one term of the loss scores: a label, a token, a
// reconstructed value, or one sample of a GAN.
struct Tally {
  double loss = 0;
  double correct = 0;
  double targets = 0;
  // Steps before the loss stopped being finite. Counted only where there are other ranks.
  double finite_steps = 0;

  // Adds all but finite_steps.
  void Add(const Tally& part) {
    loss += part.loss;
    correct += part.correct;
    targets += part.targets;
  }
};

struct WeightsDigest {
  double checksum = 0;  // The sum of absolute values.
  uint64_t hash = 1;    // Every bit of the weights enters it.
};

// Whether a training step averages its gradients with the other ranks.
enum class Exchange : uint8_t { kOff, kOn };

enum class StepPhase : uint8_t { kInput, kForward, kBackward, kUpdate };
// Is called when the work of a phase is queued. A GAN's step has each phase but the first twice.
using PhaseMark = std::function<void(StepPhase)>;

using PhaseSeconds = std::map<StepPhase, double>;

// Counts how often the host waits for the device, for as long as it lives.
class WaitCounter {
 public:
  virtual ~WaitCounter() = default;
  virtual int64_t Count() const = 0;
};

// One rank's model, optimizer and position in the data. Work may be queued until Wait().
class Engine {
 public:
  virtual ~Engine() = default;

  // Adds the precision and optimisations in force. Returns warnings.
  virtual std::vector<std::string> Describe(Started& started) const = 0;

  // Runs the next step operator by operator and without exchange, before Prepare(). An engine that
  // cannot tell its phases apart marks none.
  virtual void StepInPhases(const PhaseMark& /*mark*/) {}
  // If the engine replays its steps, returns a function that replays one and times each phase on
  // the device. Call it after StepInPhases(), and destroy the function before Prepare().
  virtual std::function<PhaseSeconds()> CapturePhases() { return nullptr; }
  // Returns null if the engine cannot count its waits.
  virtual std::unique_ptr<WaitCounter> CountWaits() { return nullptr; }
  // Pays every cost that a kind of step has only once, such as choosing kernels or capturing a
  // graph. It may train to do so, and comes before the first Step().
  virtual void Prepare(Exchange /*exchange*/) {}
  // Returns to step 0: weights, optimizer, random state, data position, tally and peak memory.
  virtual void Reset() = 0;
  // Queues the schedule's next step, of training or inference.
  virtual void Step() = 0;
  virtual void Wait() = 0;

  // Whether batches are loaded in the background, so that a step may have to wait for one.
  virtual bool StreamsInput() const { return false; }
  virtual bool InputReady() { return true; }
  virtual void AwaitInput() {}

  // Returns the tally of the training steps since the last call.
  virtual Tally TakeTally() = 0;
  // Scores this rank's share of the test split. Waits for the device.
  virtual Tally Evaluate() = 0;

  virtual WeightsDigest Digest() = 0;
  // Returns nothing on a CPU.
  virtual std::optional<uint64_t> PeakDeviceBytes() const { return std::nullopt; }
  // Only the Probe calls this. Later steps compute just as before, but keep what the result reads.
  virtual Inspector Inspect() { return {}; }
};

// One collective operation on one buffer of floats.
class Collective {
 public:
  virtual ~Collective() = default;
  // Runs it once on known values, and says whether every result is right.
  virtual bool Check() = 0;
  virtual void Step() = 0;
  virtual void Wait() = 0;
};

// One operation that shows what a device can do at best.
class Ceiling : public Collective {
 public:
  // Floating-point operations, or bytes moved, in one step.
  virtual int64_t Amount() const = 0;
  // The rate of the steps so far, if it is not just their amount over their time.
  virtual std::optional<double> OwnRate() const { return std::nullopt; }
  virtual std::vector<std::string> Describe(Started& started) const = 0;
};

// What an engine is built for. All of it outlives the engine.
struct Job {
  const Spec& spec;
  const model::Model& model;
  const Dataset& data;
  Schedule schedule;
  // A trial only finds out whether the batch fits. Its engine takes the memory of the real run and
  // SpareBytes(), and speaks to no other rank.
  bool trial = false;
};

// Returns how much of a GPU's `total` memory a trial must leave unused.
int64_t SpareBytes(const Job& job, uint64_t total);

// Splits a rank's `samples` of a step into at most `count` parts, which differ by at most one.
std::vector<Share> MicroBatches(int64_t samples, int64_t count);

// Returns this rank's schedule for the test split, unshuffled. The split must not be empty.
Schedule TestSchedule(const Job& job);
// Returns a parameter's first values: those that a test gives, or else floats from the seed.
Array InitialValues(const Job& job, size_t network, size_t parameter);

// A library set up for one spec. It outlives what it builds.
class Framework {
 public:
  virtual ~Framework() = default;

  // Adds the library's version and settings.
  virtual void Describe(Started& started) const = 0;
  // Meets the other ranks at the spec's rendezvous. Only Group::Share works until Connect(), and
  // until then or a Build(), this process takes nothing of a GPU.
  virtual Group& Join() = 0;
  // Links the ranks, and proves with an all-reduce that all of them take part.
  virtual void Connect() {}
  // Ends the links, after every engine is gone.
  virtual void Leave() {}

  virtual std::unique_ptr<Engine> Build(const Job& job) = 0;
  // `elements` is the size of the whole buffer, a multiple of the rank count.
  virtual std::unique_ptr<Collective> BuildCollective(const std::string& operation,
                                                      int64_t elements) = 0;

  virtual std::unique_ptr<Ceiling> BuildCeiling(const std::string& kind) = 0;

  // Translates an exception from the library.
  virtual Failure Explain(const std::exception& error) const = 0;
};

using Opener = std::unique_ptr<Framework> (*)(const Spec& spec);

}  // namespace trainbench::worker

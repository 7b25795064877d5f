// Makes an advisor for rows, with agents that are up and can run anything.
#pragma once

#include "common/catalog/catalog.h"
#include "common/protocol/json.h"
#include "coordinator/client/analysis/job_advice.h"
#include "coordinator/client/analysis/step_advice.h"
#include "tests/unit/analysis/rows.h"
#include "tests/unit/coordinator/hellos.h"

namespace trainbench::analysis {

struct Lab {
  std::vector<v1::Hello> agents = {MakeHello("a", 4, 2), MakeHello("b", 4, 2)};
  bool can_repeat = true;
  bool slurm_has_nodes = true;

  Advisor AdvisorOf(const CaseList& cases) const {
    std::vector<store::HelloRow> hellos;
    hellos.reserve(agents.size());
    for (const v1::Hello& hello : agents) {
      hellos.push_back(
          {MessageToJson(hello),
           Concat(hello.node().gpus_size(), " GPUs"),
           {},
           hello.has_allocation() ? store::AgentState::kLeft : store::AgentState::kUp});
    }
    std::vector<store::DescriptionRow> descriptions;
    if (const CaseRow& row = *cases[0]; row.work == Work::kModel)
      descriptions.push_back({row.campaign_id, row.workload, catalog::Bundled(*row.workload).yaml});
    return {cases,
            descriptions,
            hellos,
            {[answer = can_repeat](const Text& /*any*/) { return answer; },
             [](const CaseRow& /*any*/, const Changes& /*any*/) { return ""; },
             [answer = slurm_has_nodes](const CaseRow& /*any*/, const Changes& /*any*/) {
               return answer;
             }}};
  }

  // `others` were run too.
  std::string Next(const Explanation& step, CaseList others = {}) const {
    others.push_back(step.row);
    Advisor advisor = AdvisorOf(others);
    return StepAdvice(advisor, {step}).Next(step).Text();
  }

  // Returns the advice for the first ranking of the cases.
  Words Next(const std::vector<CaseRow>& cases, const TrainingJob& job = {.samples = 1e6}) const {
    Advisor advisor = AdvisorOf(RefsTo(cases));
    const std::vector<Ranking> rankings = Recommend(Measured(RefsTo(cases)), {}, {}, job);
    Words texts;
    for (const Advice& it : JobAdvice(advisor, rankings).For(rankings.at(0)))
      texts.push_back(it.Text());
    return texts;
  }
};

}  // namespace trainbench::analysis

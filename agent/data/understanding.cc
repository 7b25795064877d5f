#include "agent/data/understanding.h"

#include <algorithm>

namespace trainbench::data {

Words AccountFor(const std::vector<LeftOut>& left_out, const std::string& source, bool skip_bad) {
  Words texts;
  Words remedies;
  for (const LeftOut& item : left_out) {
    if (item.remedy.empty()) continue;
    texts.push_back(skip_bad ? "skipped " + item.text : item.text);
    if (std::ranges::count(remedies, item.remedy) == 0) remedies.push_back(item.remedy);
  }
  if (skip_bad || texts.empty()) return texts;
  throw InputError(
      source + " has " + Join(texts, ", and "),
      Join(remedies, ", and ") + ", or leave them out with --layout ignore=NAME or --skip-bad");
}

std::string Understanding(const Prepared& prepared, const std::string& labelling,
                          const std::vector<LeftOut>& left_out) {
  std::string text = Concat("Read as ", prepared.layout, labelling.empty() ? "" : ", ", labelling,
                            ": ", prepared.train, " training and ", prepared.test, " test ");
  if (prepared.features > 0) {
    text += Concat("rows with ", prepared.features, " features and ", prepared.labels, " labels");
  } else {
    text += Concat("images in ", prepared.Classes(), " classes (", Some(prepared.class_names), ")");
  }
  Words texts;
  for (const LeftOut& item : left_out) texts.push_back(item.text);
  return text + (texts.empty() ? "" : "; left out " + Join(texts, ", and ")) + ".";
}

}  // namespace trainbench::data

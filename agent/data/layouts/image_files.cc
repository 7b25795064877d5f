#include <algorithm>

#include "agent/data/images/decode.h"
#include "agent/data/layouts/foreign.h"
#include "agent/data/layouts/label_tables.h"
#include "agent/data/layouts/placeholders.h"
#include "common/base/ranges.h"

namespace trainbench::data {
namespace {

// "american_bulldog_12" begins with its class, and "10026_n01440764" ends with it.
std::string LabelInName(const std::string& name, bool prefix) {
  const std::string stem = WithoutImageSuffix(name);
  const size_t last = stem.find_last_of("_-. ");
  if (!prefix) return last == std::string::npos ? "" : stem.substr(last + 1);
  const size_t end = last == std::string::npos ? stem.find_last_not_of("0123456789") + 1 : last;
  return stem.substr(0, end);
}

class Labeller {
 public:
  Labeller(const Folder& root, const Context& context)
      : root_(root),
        context_(context),
        arrangement_(Arrange(root, context)),
        images_(arrangement_.images),
        labels_(images_.size()),
        counted_(images_.size()) {}

  Dataset Run() && {
    const LayoutSpec& spec = context_.spec;
    if (spec.prefix || spec.suffix) {
      RefuseMasks();
      LabelByNames(spec.prefix);
    } else {
      const TableLabels tables = ReadLabelTables(root_, arrangement_, context_);
      if (arrangement_.doubt || arrangement_.classes.empty() || spec.AsksForTable()) {
        LabelByTables(tables);
      } else {
        LabelByFolders(tables);
      }
      if (spec.NamesSplit() && tables.split_source.empty()) {
        if (tables.split_fault) throw InputError(*tables.split_fault);
        throw InputError("no table that names the images has a column '" + spec.split + "'",
                         "correct --layout split=COLUMN");
      }
    }
    dataset_.image_files = images_.size();
    Assemble();
    return std::move(dataset_);
  }

 private:
  bool IsLabelled(Role role) const {
    for (size_t i = 0; i < images_.size(); ++i) {
      if (images_[i].role == role && !labels_[i].empty()) return true;
    }
    return false;
  }

  static bool IsHeldOut(Role role) { return role == Role::kTest || role == Role::kValidation; }

  void RefuseMasks() const {
    if (context_.spec.classes) return;
    // Masks do no harm in a split that stays unlabelled.
    RequireNoMasks(Filtered(images_, [](const ImageFile& image) {
      return !IsHeldOut(image.role) || image.class_folder != nullptr;
    }));
  }

  // Competitions fill the test table with one made-up label.
  void LeaveOutPlaceholder(Role role) {
    std::vector<size_t> members;
    for (size_t i = 0; i < images_.size(); ++i) {
      if (images_[i].role != role || labels_[i].empty()) continue;
      if (!members.empty() && labels_[i] != labels_[members[0]]) return;
      members.push_back(i);
    }
    if (members.empty()) return;
    const auto left_out =
        PlaceholderSplit(role, members.size(), labels_[members[0]], context_.spec);
    if (!left_out) return;
    dataset_.left_out.push_back(*left_out);
    for (const size_t i : members) {
      labels_[i].clear();
      counted_[i] = true;
    }
  }

  void MentionMarks(const TableLabels& tables) {
    if (tables.marks.empty()) return;
    const std::set<std::string>& marks = tables.marks;
    remedy_ += Concat(
        " ('", Join(marks, "' or '"),
        "' is taken for no label, unless you pass --layout 'keep=", Join(marks, ",keep="), "')");
  }

  InputError NoClassInNames(bool prefix, size_t count, size_t classes) const {
    const char* advice = "name them CLASS_NUMBER for --layout prefix, or ANYTHING_CLASS for suffix";
    const auto example = std::ranges::find_if_not(images_, IsHeldOut, &ImageFile::role);
    if (example == images_.end())
      return {root_.path.string() + " has no training images",
              "put them into a folder called train"};
    return {Concat("names such as ", example->Path().string(), " do not ", prefix ? "begin" : "end",
                   " with a class",
                   count == 0 ? ""
                              : Concat(": ", Counted(count, "image"), " would have ", classes,
                                       " different ones")),
            example->class_folder == nullptr || arrangement_.doubt
                ? advice
                : Concat(advice, ", or leave that word out to follow the class folders")};
  }

  void LabelByNames(bool prefix) {
    dataset_.layout = "images";
    dataset_.labelling = Concat("labelled by the ", prefix ? "start" : "end", " of their names");
    std::set<std::string> classes;
    size_t count = 0;
    for (size_t i = 0; i < images_.size(); ++i) {
      labels_[i] = LabelInName(*images_[i].name, prefix);
      if (IsHeldOut(images_[i].role) || labels_[i].empty()) continue;
      classes.insert(labels_[i]);
      ++count;
    }
    if (classes.empty() || 2 * classes.size() > count)
      throw NoClassInNames(prefix, count, classes.size());
    // Published test images have names of the same form, but no class in them.
    for (const Role role : {Role::kValidation, Role::kTest}) {
      bool known = false;
      for (size_t i = 0; i < images_.size(); ++i)
        known = known || (images_[i].role == role && classes.contains(labels_[i]));
      for (size_t i = 0; i < images_.size() && !known; ++i) {
        if (images_[i].role == role) labels_[i].clear();
      }
    }
    arrangement_.classes = std::move(classes);
  }

  void LabelByTables(const TableLabels& tables) {
    if (tables.fault) throw InputError(*tables.fault);
    if (tables.tables.empty()) {
      if (arrangement_.doubt) RefuseMasks();
      throw WithoutLabels(tables);
    }
    if (tables.split_fault) throw InputError(*tables.split_fault);
    dataset_.layout = "images with a table";
    dataset_.labelling = "labelled by " + Abridged(tables.sources);
    dataset_.left_out = tables.missing;
    remedy_ = "add them to the table";
    MentionMarks(tables);
    std::set<Role> in_tables;
    bool mixed = false;
    for (size_t i = 0; i < images_.size(); ++i) {
      labels_[i] = tables.entries[i].label;
      if (!labels_[i].empty()) in_tables.insert(images_[i].role);
    }
    // A split that no table labels may have class folders.
    for (size_t i = 0; i < images_.size(); ++i) {
      ImageFile& image = images_[i];
      const bool by_folder =
          !arrangement_.doubt && !in_tables.contains(image.role) && image.class_folder != nullptr;
      if (by_folder) labels_[i] = image.class_folder->Name();
      if (tables.entries[i].role != Role::kUnnamed) image.role = tables.entries[i].role;
      mixed = mixed || by_folder;
    }
    if (mixed) dataset_.labelling += " and by class folders";
    if (!tables.split_source.empty()) dataset_.labelling += ", split by " + tables.split_source;
    LeaveOutPlaceholder(Role::kTest);
    if (!IsLabelled(Role::kTest)) LeaveOutPlaceholder(Role::kValidation);
    // An unclear table may be meant for the images that are still without a label.
    if (tables.unclear && std::ranges::count(labels_, "") > 0)
      remedy_ = Concat(remedy_, " (", tables.unclear->what(), ")");
    arrangement_.classes.clear();
    for (size_t i = 0; i < images_.size(); ++i) {
      if (!IsHeldOut(images_[i].role) && !labels_[i].empty())
        arrangement_.classes.insert(labels_[i]);
    }
  }

  InputError WithoutLabels(const TableLabels& tables) const {
    if (tables.unclear) return *tables.unclear;
    if (auto foreign = ForeignFormatError(root_)) return *foreign;
    if (arrangement_.doubt) return *arrangement_.doubt;
    const auto training = std::ranges::find(images_, Role::kTrain, &ImageFile::role);
    return {Concat(root_.path.string(), " has ", Counted(images_.size(), "image"), ", such as ",
                   (training == images_.end() ? images_[0] : *training).Path().string(),
                   ", but no class folders and no table that names them"),
            "put each into a folder named after its class, add a CSV table with the columns file "
            "and label, or pass --layout prefix or suffix if the class begins or ends each name"};
  }

  // Returns the folder's name for each label of the tables. They may have numbers for the classes.
  std::map<std::string, std::string> RequireAgreement(const TableLabels& tables) const {
    std::map<std::string, std::string> folder_of;
    std::map<std::string, std::string> label_of;
    for (size_t i = 0; i < tables.entries.size(); ++i) {
      const std::string& label = tables.entries[i].label;
      if (label.empty() || labels_[i].empty()) continue;
      const bool agree = folder_of.emplace(label, labels_[i]).first->second == labels_[i] &&
                         label_of.emplace(labels_[i], label).first->second == label;
      if (agree) continue;
      if (context_.spec.classes) return {};
      throw InputError(Concat("the folders and ", Abridged(tables.sources),
                              " give different classes: ", images_[i].Path().string(),
                              " has the label '", label, "'"),
                       "pass --layout table=" + tables.tables[0].filename().string() +
                           " to follow the table, or --layout classes to follow the folders");
    }
    return folder_of;
  }

  void LabelByFolders(const TableLabels& tables) {
    dataset_.layout = "class folders";
    RefuseMasks();
    if (tables.contradicts_folders && !context_.spec.classes && !context_.spec.parts)
      throw InputError(tables.unclear->what(), "--layout classes follows the folders instead");
    unlabelled_text_ = "outside the class folders of the splits";
    remedy_ = "move them there, or name the test split with --layout test=NAME";
    for (size_t i = 0; i < images_.size(); ++i) {
      if (images_[i].class_folder != nullptr) labels_[i] = images_[i].class_folder->Name();
    }
    if (const auto others = OtherSamples(root_, images_)) dataset_.left_out.push_back(*others);
    const auto folder_of = RequireAgreement(tables);
    // Tables label only the splits that have no class folders.
    for (const Role role : {Role::kTest, Role::kValidation}) {
      if (IsLabelled(role) || (role == Role::kValidation && IsLabelled(Role::kTest))) continue;
      if (tables.fault && std::ranges::count(images_, role, &ImageFile::role) > 0)
        throw InputError(*tables.fault);
      bool by_table = false;
      for (size_t i = 0; i < tables.entries.size(); ++i) {
        const std::string& label = tables.entries[i].label;
        if (images_[i].role != role || label.empty()) continue;
        labels_[i] = folder_of.contains(label) ? folder_of.at(label) : label;
        dataset_.labelling = Concat("with the ", role == Role::kTest ? "test" : "validation",
                                    " split labelled by a table");
        by_table = true;
      }
      if (!by_table) continue;
      std::ranges::copy(tables.missing, std::back_inserter(dataset_.left_out));
      MentionMarks(tables);
      LeaveOutPlaceholder(role);
    }
    // Where the folders have no splits, a table of all the images may.
    const auto has_role = [](const auto& item) { return item.role != Role::kUnnamed; };
    if (tables.entries.empty() || std::ranges::any_of(images_, has_role)) {
      if (!context_.spec.NamesSplit() || tables.entries.empty()) return;
      throw InputError("the folders give the splits already", "leave out split=COLUMN");
    }
    if (tables.split_fault) throw InputError(*tables.split_fault);
    if (!tables.split_source.empty() ||
        (!tables.fault && std::ranges::all_of(tables.entries, has_role))) {
      for (size_t i = 0; i < images_.size(); ++i) images_[i].role = tables.entries[i].role;
      dataset_.labelling = "split as a table says";
    }
  }

  void LeaveOut(const std::vector<size_t>& indices, const std::string& why,
                const std::string& remedy) {
    if (indices.empty()) return;
    dataset_.left_out.push_back({indices.size(),
                                 Concat(Counted(indices.size(), "image"), " ", why, ", such as ",
                                        images_[indices[0]].Path().string()),
                                 remedy});
  }

  LeftOut Unused(size_t count) const {
    const Words& folders = arrangement_.spare_folders;
    if (std::ranges::count(folders, Role::kTest, RoleOf) == 0) return UnusedValidation(count);
    return {count, Concat(Counted(count, "image"), " in ", Abridged(folders),
                          ", as the test split is ", context_.spec.test)};
  }

  // Returns the images to use, by their role.
  std::map<Role, std::vector<size_t>> Choose() {
    std::map<Role, std::vector<size_t>> used;
    std::map<Role, std::vector<size_t>> unlabelled;
    std::vector<size_t> unreadable;
    std::vector<size_t> unknown;
    size_t unused = 0;
    const bool has_test = IsLabelled(Role::kTest);
    const std::set<std::string>& classes = arrangement_.classes;
    for (size_t i = 0; i < images_.size(); ++i) {
      const Role role = images_[i].role;
      if (counted_[i]) continue;
      if (role == Role::kValidation && has_test) {
        ++unused;
      } else if (labels_[i].empty()) {
        unlabelled[role].push_back(i);
      } else if (HasForeignImageSuffix(*images_[i].name) && !CanDecode(images_[i].Path())) {
        unreadable.push_back(i);
      } else if (!classes.empty() && !classes.contains(labels_[i])) {
        unknown.push_back(i);
      } else {
        used[role].push_back(i);
      }
    }
    if (unused > 0) dataset_.left_out.push_back(Unused(unused));
    for (const auto& [role, indices] : unlabelled) {
      // A split that lacks only some labels is faulty.
      const bool apart = !used.contains(role) || std::ranges::all_of(indices, [&](size_t i) {
        return images_[i].for_prediction;
      });
      if (IsHeldOut(role) && apart) {
        dataset_.left_out.push_back(Unlabelled(role, indices.size(), "", ""));
      } else {
        LeaveOut(indices, unlabelled_text_, remedy_);
      }
    }
    LeaveOut(unreadable, "in a format that cannot be read", "convert them to PNG or JPEG");
    if (!unknown.empty()) {
      LeaveOut(unknown, "of a class that the training split lacks ('" + labels_[unknown[0]] + "')",
               "give the classes of all splits the same names");
    }
    return used;
  }

  void Assemble() {
    const std::map<Role, std::vector<size_t>> used = Choose();
    std::set<std::string> names;
    for (const auto& [role, indices] : used) {
      for (const size_t i : indices) names.insert(labels_[i]);
    }
    dataset_.class_names.assign(names.begin(), names.end());
    const std::map<std::string, int64_t> numbers = NumberClasses(dataset_.class_names);
    for (const auto& [role, indices] : used) {
      LabelledImages& split = dataset_.splits[role];
      split.labels = Mapped(indices, [&](size_t i) { return numbers.at(labels_[i]); });
      std::vector<ImageFile> files = Mapped(indices, [&](size_t i) { return images_[i]; });
      split.load = [files = std::move(files), bits = context_.spec.bits](size_t index) {
        return LoadImage(files[index].Path(), bits == 0 ? kAllBits : bits);
      };
    }
  }

  const Folder& root_;
  const Context& context_;
  Arrangement arrangement_;
  std::vector<ImageFile>& images_;
  // Each image has a label, which is empty where none is known.
  Words labels_;
  // An image is marked once it has been counted as left out.
  std::vector<bool> counted_;
  // These describe the images without a label, and say how to mend that.
  std::string unlabelled_text_ = "without a label";
  std::string remedy_ = "give them names with a class";
  Dataset dataset_{.family = Family::kImageFiles};
};

}  // namespace

Dataset OpenImageFiles(const Folder& root, const Context& context) {
  return Labeller(root, context).Run();
}

}  // namespace trainbench::data

#include "operations/interpret.h"

#include <fmt/format.h>

#include "framework/error.h"
#include "operations/flags.h"
#include "operations/operation.h"
#include "operations/reading.h"

namespace fpconform {
namespace {

void add_once(std::vector<std::string>& words, std::string_view word) {
  if (!contains(words, word)) words.emplace_back(word);
}

void add_words(const Operation& operation, Vocabulary& words) {
  for (const TensorRole& role : operation.signature.tensors) {
    std::vector<std::string>& aliases = words.roles[std::string(role.name)];
    for (const std::string_view alias : role.aliases) add_once(aliases, alias);
    if (role.takes_codebook) add_once(words.codebook_roles, role.name);
  }
  for (const std::string_view name : operation.stored_forms) words.roles.try_emplace(std::string(name));
  for (const std::string_view setting : operation.settings) add_once(words.settings, setting);
  for (const AttributeRole& attribute : operation.signature.attributes)
    add_once(words.settings, attribute.name);
}

// Null if none has the name.
const Operation* operation_named(const DumpReader& reader, const std::string& name) {
  std::vector<const Operation*> meant;
  std::vector<std::string> names;
  for (const Operation& operation : operations()) {
    if (operation.name() != name && !contains(operation.signature.aliases, name)) continue;
    meant.push_back(&operation);
    names.emplace_back(operation.name());
  }
  if (meant.size() > 1) reader.ask(fmt::format("there is more than one {}", name), "op", names);
  return meant.empty() ? nullptr : meant.front();
}

const Operation& recognized_operation(const DumpReader& reader) {
  for (size_t i = operations().size(); i-- > 0;) {
    const Operation& operation = operations()[i];
    if (operation.recognize != nullptr && operation.recognize(reader)) return operation;
  }
  throw UsageError("it has neither a and b nor x, nor q, k and v: name them, as in " +
                   reader.advice("a", "NAME"));
}

const Operation& operation_in(DumpReader& reader) {
  std::string named = reader.setting("op");
  std::ranges::replace(named, '_', '-');
  if (const Operation* operation = operation_named(reader, named)) return *operation;
  // Another program's metadata may have an op of its own.
  if (reader.is_ours() || reader.is_hint("op")) return find_operation(named, "op");
  const Operation& operation = recognized_operation(reader);
  reader.assume(fmt::format("op is {}{}", operation.name(),
                            named.empty() ? "" : ", whatever the metadata's '" + named + "' means"));
  return operation;
}

// Returns whether the overflow rule is open.
bool add_out(const Operation& operation, Reading& reading) {
  DumpReader& reader = reading.reader;
  const Format& format = reading.out.tensor.format();
  if (format.sign_bits == 0 && !format.is_integer() && !operation.gives_unsigned)
    throw UsageError(fmt::format("out is {}, which only convert gives", format.name));
  const std::string rounding = reader.setting("rounding");
  const std::string overflow = reader.setting("overflow");
  const bool is_stochastic = rounding == kStochastic;
  if (is_stochastic &&
      (operation.signature.names_of(Purpose::draws).empty() || format.sign_bits == 0 || &format == &kF32))
    throw UsageError("only a conversion to a signed format narrower than f32 can be stochastic");
  const bool saturates = format.is_integer() || operation.quantized_values != nullptr;
  Encoding encoding{&format, Rounding::nearest_even, saturates ? Overflow::saturate : Overflow::nonfinite};
  if (!rounding.empty() && !is_stochastic) encoding.rounding = parse<Rounding>("rounding", rounding);
  if (!overflow.empty()) encoding.overflow = parse<Overflow>("overflow", overflow);
  if (rounding.empty()) reader.assume("rounding is nearest-even");
  if (overflow.empty() && saturates && !format.is_integer())
    reader.assume("overflow is saturate, as in any quantizer");
  reading.problem.add_out(encoding, reading.out.tensor.spec().shape);
  if (is_stochastic) reading.problem.attributes["rounding"] = kStochastic;
  return overflow.empty() && !saturates && format.bits() <= 8 && format.has_nan();
}

void check_integers(const Signature& signature, const TensorSpec& spec) {
  const TensorRole& role = signature.tensor(spec.name);
  if (spec.format->is_integer() && !role.takes_integers && role.purpose != Purpose::draws)
    throw UsageError(fmt::format("{} is {}, but {} takes no integers there", spec.name, spec.format->name,
                                 signature.name));
}

// The setting may repeat what the tensors show, but it must not name an output that goes unjudged.
void check_named_outputs(DumpReader& reader, const Problem& problem) {
  const std::vector<std::string> names = split(reader.peek("outputs"), ',');
  if (std::ranges::all_of(names,
                          [&](const std::string& name) { return problem.find_output(name) != nullptr; }))
    reader.setting("outputs");
}

// Returns nothing if the dump cannot be read that way.
// NOLINTNEXTLINE(misc-no-recursion): each call settles one more of a few settings.
std::optional<Interpretation> interpret_as(const Dump& dump, Hints hints, const RivalReading& rival) {
  std::set<std::string> used;
  hints.used_by_any = &used;
  hints.values.emplace(hints.values.begin(), rival.key, rival.other);
  try {
    return interpret(dump, hints);
  } catch (const UsageError&) {
    return std::nullopt;
  }
}

}  // namespace

const Vocabulary& vocabulary() {
  static const Vocabulary all = [] {
    Vocabulary words{.settings = {"op", "outputs", "unused"}};
    for (const Operation& operation : operations()) add_words(operation, words);
    return words;
  }();
  return all;
}

std::optional<std::string> name_of_output(const Dump& dump) {
  const Hints none;
  return DumpReader(dump, none, vocabulary()).name_of_role("out");
}

bool has_output(const Dump& dump, const Hints& hints) {
  return DumpReader(dump, hints, vocabulary()).has("out");
}

// NOLINTNEXTLINE(misc-no-recursion): see interpret_as.
Interpretation interpret(const Dump& dump, const Hints& hints) {
  DumpReader reader(dump, hints, vocabulary());
  if (reader.is_ours() && normalized(dump.value("fpconform_format")) != "1") {
    throw UsageError(fmt::format("it has fpconform_format {}, and this fpconform reads 1: use a newer one",
                                 dump.value("fpconform_format")));
  }
  const Operation& operation = operation_in(reader);
  Reading reading(reader, operation.signature);
  try {
    if (operation.read == nullptr) {
      reading.read_by_signature();
    } else {
      operation.read(reading);
    }
  } catch (const UsageError& error) {
    // What does not fit may be a default that was taken earlier.
    for (const RivalReading& rival : reader.rivals()) {
      if (interpret_as(dump, hints, rival))
        throw UsageError(fmt::format("{}. Or, if {}, give {}", error.what(), rival.clause,
                                     reader.advice(rival.key, rival.other)));
    }
    throw;
  }
  const bool is_open = add_out(operation, reading);
  for (const Tensor& input : reading.problem.inputs) check_integers(operation.signature, input.spec());
  for (const TensorSpec& spec : reading.problem.outputs) check_integers(operation.signature, spec);
  std::optional<Output> flags = read_flags(reading);
  reading.chosen.push_back(std::move(reading.out));
  if (flags) reading.add_output(*std::move(flags));
  check_named_outputs(reader, reading.problem);
  return {std::move(reading.problem),
          std::move(reading.chosen),
          reader.finish(operation.name()),
          is_open,
          reader.rivals(),
          std::move(reading.restore_out)};
}

void ask_if_misread(const Dump& dump, const Hints& hints, const Interpretation& read,
                    const Declaration& declaration, const Verdict& verdict) {
  if (verdict.wrong == 0) return;
  // A misreading spoils most outputs. Where few are wrong, only a reading with none counts, and that is
  // quickly ruled out.
  const bool is_mostly_wrong = 2 * verdict.wrong > verdict.strength.outputs;
  for (const RivalReading& rival : read.rivals) {
    std::optional<Interpretation> other = interpret_as(dump, hints, rival);
    if (!other) continue;
    const Verdict second =
        judge(other->problem, other->outputs, declaration, {.stops_at_first_wrong = !is_mostly_wrong});
    if (second.is_weak() || (is_mostly_wrong ? 4 * second.wrong > verdict.wrong : second.failed())) continue;
    throw UsageError(fmt::format(
        "{} outputs are wrong with {}, which is the default, and {} if {}: give {} or {}", verdict.wrong,
        hints.advice(rival.key, rival.taken), second.wrong == 0 ? "none" : std::to_string(second.wrong),
        rival.clause, hints.advice(rival.key, rival.other), hints.advice(rival.key, rival.taken)));
  }
}

}  // namespace fpconform

#pragma once

#include <cstdint>
#include <string>

// These parse numbers as people type them, and throw an InputError that names the option `what`.
namespace trainbench {

// Takes a whole number. `other` is a word that the option also takes, for the error to mention.
uint32_t ParseCount(const std::string& what, const std::string& text, uint32_t least = 1,
                    const std::string& other = "");

// Takes a number above 0: "90", "1.5e6", "115M", "2.6 T". The prefixes are decimal.
double ParseAmount(const std::string& what, const std::string& text);

// Takes a time above 0: "90", "90s", "5m", "5 min", "12h", "2d".
double ParseSeconds(const std::string& what, const std::string& text);

// Reads "5%" as 0.05, from 0 to below 1. A bare number is refused, since it could mean either.
double ParseShare(const std::string& what, const std::string& text);

// Takes a fraction above 0 and up to 1: "0.88", "88%".
double ParseAccuracy(const std::string& what, const std::string& text);

}  // namespace trainbench

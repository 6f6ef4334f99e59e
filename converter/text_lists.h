// Lists in text, as flags, label files and a model's metadata hold them. No locale affects them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace skiff {

// Finite numbers between commas, each of which may be a fraction such as 1/255.
std::vector<double> parse_numbers(const std::string& list);

// "0.5,1,2", with the digits that give the same float32 back.
std::string listed_numbers(const std::vector<double>& numbers);

// A file's text without its byte-order mark. Nothing where it holds a NUL, as UTF-16 does.
std::optional<std::string_view> utf8_text(std::string_view file);

// Without their ends, which are LF, CR or both. An empty line keeps its place.
std::vector<std::string_view> split_lines(std::string_view source);

std::string_view without_trailing_space(std::string_view value);

}  // namespace skiff

#include "tools/commands/letterbox_report.h"

#include "tools/commands/printing.h"

namespace skiff {

void print_letterboxes(const Letterboxes& inputs) {
  for (const auto& [name, box] : inputs) {
    print_line("letterbox ", Quoted{name}, ": in the ", box.picture_width, "x", box.picture_height,
               " picture, x = (x - ", box.offset_x, ") / ", box.scale_x, " and y = (y - ",
               box.offset_y, ") / ", box.scale_y);
  }
}

void add_letterboxes(Json& report, const Letterboxes& inputs) {
  if (inputs.empty()) return;
  Json list = Json::array();
  for (const auto& [name, box] : inputs) {
    list.push(Json::object()
                  .set("input", name)
                  .set("picture_width", box.picture_width)
                  .set("picture_height", box.picture_height)
                  .set("scale_x", box.scale_x)
                  .set("scale_y", box.scale_y)
                  .set("offset_x", box.offset_x)
                  .set("offset_y", box.offset_y));
  }
  report.set("letterbox", list);
}

}  // namespace skiff

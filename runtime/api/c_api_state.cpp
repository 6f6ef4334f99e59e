// Outputs that a run may skip, and a session's state.
#include "runtime/api/c_api.h"

#include "kernels/selection.h"

using namespace skiff;
using namespace skiff::c_api;

skiff_status skiff_session_output_produced(skiff_session* session, size_t index, int* produced) {
  return with_session(session, [&](Session& self) {
    int& found = result(produced, "produced");
    check_index(index, self.output_count(), "output");
    require_argument(self.has_results(), "the session has not run since it last changed or failed");
    found = self.was_produced(index) ? 1 : 0;
  });
}

skiff_status skiff_session_report(skiff_session* session, const char** text) {
  return with_session(session, [&](Session& self) {
    const char*& found = result(text, "text");
    session->report.clear();
    if (self.has_results()) self.plan()->report(session->report);
    found = session->report.c_str();
  });
}

skiff_status skiff_session_input_is_state(const skiff_session* session, size_t index,
                                          int* is_state) {
  return guard([&] {
    int& found = result(is_state, "is_state");
    const Session& self = required(session, "session")->session;
    check_index(index, self.input_count(), "input");
    found = self.is_state(index) ? 1 : 0;
  });
}

skiff_status skiff_session_reset_state(skiff_session* session) {
  return with_session(session, [](Session& self) { self.reset_state(); });
}

skiff_status skiff_session_truncate_caches(skiff_session* session, int64_t length) {
  return with_session(session, [&](Session& self) { self.truncate_caches(length); });
}

skiff_status skiff_session_save_state(skiff_session* session, void* data, size_t capacity,
                                      size_t* bytes) {
  return with_session(session, [&](Session& self) {
    use(Component::saved_state);
    const size_t size = result(bytes, "bytes") = self.saved_state_bytes();
    if (data == nullptr) return;
    require_argument(size <= capacity, "the state has ", size, " bytes, but the buffer has ",
                     capacity);
    self.save_state(static_cast<std::byte*>(data));
  });
}

skiff_status skiff_session_restore_state(skiff_session* session, const void* data, size_t bytes) {
  return with_session(session, [&](Session& self) {
    use(Component::saved_state);
    self.restore_state({static_cast<const std::byte*>(required(data, "data")), bytes});
  });
}

skiff_status skiff_session_share_state(skiff_session* session, skiff_session* other) {
  return with_session(session, [&](Session& self) {
    use(Component::saved_state);
    if (required(other, "other") == session) return;
    const Turn other_turn(&other->busy);
    if (!other->state_busy) other->state_busy = std::make_shared<std::atomic<bool>>(false);
    if (other->state_busy == session->state_busy) return;
    const Turn state_turn(other->state_busy.get());
    self.share_storage(other->session);
    session->state_busy = other->state_busy;
  });
}

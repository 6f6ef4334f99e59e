// Creating, preparing and running sessions, and what their plans hold.
#include "platform/clock.h"
#include "runtime/api/c_api.h"

using namespace skiff;
using namespace skiff::c_api;

namespace {

void reset_step_times(skiff_session& handle) {
  const Plan* plan = handle.session.plan();
  if (handle.time_steps && plan != nullptr) handle.step_seconds.assign(plan->steps().size(), 0);
}

void run_timed(skiff_session& handle) {
  handle.session.prepare();
  reset_step_times(handle);
  double last = monotonic_seconds();
  // Two references, which std::function holds without allocating.
  handle.session.run([&handle, &last](const Step& step) {
    const double now = monotonic_seconds();
    const auto index = static_cast<size_t>(&step - handle.session.plan()->steps().data());
    if (index < handle.step_seconds.size()) handle.step_seconds[index] += now - last;
    last = now;
  });
}

}  // namespace

skiff_session::skiff_session(std::shared_ptr<const Model> model, const Options& options)
    : session(std::move(model), options),
      time_steps(options.time_steps),
      inputs(session.input_count()),
      outputs(session.output_count()) {
  reset_step_times(*this);
}

skiff_status skiff_session_create(const skiff_model* model, const skiff_options* options,
                                  skiff_session** session) {
  return guard([&] {
    skiff_session*& created = result(session, "session");
    const std::shared_ptr<const Model>& shared = required(model, "model")->model;
    created = new skiff_session(shared, options_of(options, *shared));
  });
}

skiff_status skiff_session_destroy(skiff_session* session) {
  if (session == nullptr) return SKIFF_OK;
  const skiff_status status = guard([&] { const Turn turn(&required(session, "session")->busy); });
  if (status == SKIFF_OK) delete session;
  return status;
}

skiff_status skiff_session_prepare(skiff_session* session) {
  return with_session(session, [&](Session& self) {
    self.prepare();
    reset_step_times(*session);
  });
}

skiff_status skiff_session_run(skiff_session* session) {
  return with_session(session, [&](Session& self) {
    if (session->time_steps) return run_timed(*session);
    self.run();
  });
}

skiff_status skiff_session_cancel(skiff_session* session) {
  return guard([&] { required(session, "session")->session.cancel(); });
}

skiff_status skiff_session_memory_info(skiff_session* session, const skiff_memory_info** info) {
  return with_session(session, [&](Session& self) {
    const skiff_memory_info*& found = result(info, "info");
    const Plan& plan = plan_of(self);
    session->memory = {plan.memory().arena_bytes, self.weight_bytes(), self.other_bytes(),
                       self.own_arena_bytes()};
    found = &session->memory;
  });
}

skiff_status skiff_session_plan_info(skiff_session* session, const skiff_plan_info** info) {
  return with_session(session, [&](Session& self) {
    const skiff_plan_info*& found = result(info, "info");
    session->plans = {static_cast<uint64_t>(self.compiles()), self.bind_seconds()};
    found = &session->plans;
  });
}

skiff_status skiff_session_set_arena(skiff_session* session, void* data, size_t bytes) {
  return with_session(session, [&](Session& self) { self.use_arena(data, bytes); });
}

skiff_status skiff_session_step_count(skiff_session* session, size_t* count) {
  return with_session(session, [&](Session& self) {
    size_t& found = result(count, "count");
    found = plan_of(self).steps().size();
  });
}

skiff_status skiff_session_step_info(skiff_session* session, size_t index,
                                     const skiff_step_info** info) {
  return with_session(session, [&](Session& self) {
    const skiff_step_info*& found = result(info, "info");
    const std::vector<Step>& steps = plan_of(self).steps();
    check_index(index, steps.size(), "step");
    const Step& step = steps[index];
    session->step = {step.node->name.c_str(), step.node->op.c_str(), step.kernel_name.c_str(),
                     step.multiply_adds,
                     index < session->step_seconds.size() ? session->step_seconds[index] : 0};
    found = &session->step;
  });
}

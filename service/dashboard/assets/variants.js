// A variant is what a unit can be assigned: an arm, a frozen policy, or the control slate.

export const POLICY = "policy";
export const isSlate = (state) => state.slate_size > 1;
export const hasPolicy = (state) => isSlate(state) || state.personalize_by.length > 0;

/** Return `arms` from the most to the least likely to be best for a metric with `goal`. */
export function rankArms(arms, goal) {
  const sign = goal === "lower" ? -1 : 1;
  return arms.toSorted(
    (a, b) =>
      b.active - a.active || b.p_best - a.p_best || sign * (b.posterior_mean - a.posterior_mean),
  );
}

/** Return the names of the arms that control shows, which cannot be retired. */
export function listControlArms({ control, control_slate: slate, policies }) {
  return Object.hasOwn(policies, control)
    ? Object.keys(policies[control].arm_shares)
    : (slate ?? [control]);
}

/** Return the variant `name` of `state` as a noun phrase. */
export function describeVariant(state, name) {
  if (Object.hasOwn(state.policies, name)) {
    const noun = state.personalize_by.length ? "policy" : "slate";
    return name === state.control ? `the control ${noun}` : `the frozen ${noun}`;
  }
  return isSlate(state) && name === state.control
    ? `the control slate (${state.control_slate.join(", ")})`
    : name;
}

/** Return the subject of a sentence about the units that a conclusion or a pause applies to. */
export const describeAudience = (state) =>
  state.holdout_share ? "Everyone outside the holdout" : "Everyone";

// Assigns the few colors to what may be thousands of arms.

import { rankArms } from "./variants.js";

const COLORS = ["c1", "c2", "c3", "c4", "c5", "c6"];
export const OTHER_COLOR = "other";

/**
 * Return a function from a state to its `getColor(name)`. The tested variants and the leaders get
 * a color, and keep it between states while they qualify.
 */
export function createPalette() {
  const colors = new Map();
  return ({ arms, control, plan }) => {
    const tested = Object.keys(plan?.weights ?? {});
    const candidates = new Set([...tested, ...rankArms(arms).map(({ name }) => name)]);
    candidates.delete(control);
    const featured = new Set(candidates.values().take(COLORS.length));
    for (const name of colors.keys()) if (!featured.has(name)) colors.delete(name);
    const unused = [...new Set(COLORS).difference(new Set(colors.values()))];
    for (const name of [...arms.map((arm) => arm.name), ...tested]) {
      if (featured.has(name) && !colors.has(name)) colors.set(name, unused.shift());
    }
    return (name) => (name === control ? "control" : (colors.get(name) ?? OTHER_COLOR));
  };
}

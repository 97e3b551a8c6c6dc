const quantile = (values, fraction) => {
  const sorted = values.toSorted((a, b) => a - b);
  const place = (sorted.length - 1) * fraction;
  return (sorted[Math.floor(place)] + sorted[Math.ceil(place)]) / 2;
};

export const median = (values) => quantile(values, 0.5);
export const round = (value) => Number(value.toPrecision(3));

/** The median, with the range of a few samples or the quartiles of many. */
export function spread(values, unit) {
  if (values.length === 1) return `${round(values[0])} ${unit}`;
  const [low, high] = (values.length > 9 ? [0.25, 0.75] : [0, 1]).map((fraction) => quantile(values, fraction));
  return `${round(median(values))} ${unit} (${round(low)}–${round(high)})`;
}

/** One line of the report. With no `target`, it is for information. */
export interface Figure {
  measure: string;
  value: number;
  unit: string;
  target?: number;
  detail: string;
}

export function ratio(measure, target, [ours, base], unit, baseName): Figure {
  const detail = `${spread(ours, unit)}; ${baseName} ${spread(base, unit)}`;
  return { measure, value: median(ours) / median(base), unit: "×", target, detail };
}

/** The median of the samples themselves. */
export function amount(measure, target, values, unit, detail = spread(values, unit)): Figure {
  return { measure, value: median(values), unit: unit && ` ${unit}`, target, detail };
}

export function tableOf(figures: Figure[]) {
  const rows = figures.map(({ measure, value, unit, target, detail }) => {
    const verdict = target === undefined ? "" : `${target}${unit}: ${value <= target ? "met" : "**missed**"}`;
    return `| ${measure} | ${round(value)}${unit} | ${verdict} | ${detail} |`;
  });
  return ["| Measure | Result | Target (at most) | Median (spread) |", "|---|---|---|---|", ...rows].join("\n");
}

/** Each result as a share of its target. */
export function chartOf(figures: Figure[]) {
  const bars = figures.filter(({ target }) => target);
  const [left, full, pitch] = [440, 260, 26];
  const height = bars.length * pitch + 50;
  const rows = bars.map(({ measure, value, unit, target }, index) => {
    const [y, width] = [36 + index * pitch, Math.max(0, Math.min(1.5, value / target)) * full];
    return (
      `<text x="${left - 8}" y="${y + 13}" text-anchor="end">${measure}</text>` +
      `<rect x="${left}" y="${y}" width="${width.toFixed(1)}" height="18" fill="${value <= target ? "#2f7d5b" : "#c2571a"}"/>` +
      `<text x="${(left + Math.max(width, full) + 8).toFixed(1)}" y="${y + 13}">${round(value)}${unit} of ${target}${unit}</text>`
    );
  });
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="980" height="${height}" font-family="sans-serif" font-size="13">`,
    '<rect width="100%" height="100%" fill="white"/>',
    ...rows,
    `<path d="M${left + full} 28V${height - 14}" stroke="black" stroke-dasharray="4"/>`,
    `<text x="${left + full}" y="20" text-anchor="middle">target (shorter is better)</text>`,
    "</svg>\n",
  ].join("\n");
}

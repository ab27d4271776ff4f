// Which findings and devices the state asks for.

function searchWords() {
  return (state.q ?? '').toLowerCase().split(/\s+/).filter(Boolean);
}

/** @param {Listed} row */
function inPeriod(row) {
  return row.time >= (Number(state.from) || 0) && row.time < (Number(state.to) || Infinity);
}

/**
 * @param {Listed[]} rows
 * @returns {Listed[]} those that match every part of the filter, in the same order
 */
function matchingFindings(rows) {
  const words = searchWords();
  const severity = Number(state.severity) || SEVERITIES.indexOf(state.severity ?? '');
  /** @param {Listed} row */
  const haystack = (row) => row.haystack ??= [row.id, row.rule, row.action, row.device, row.message, row.terms].join(' ').toLowerCase();
  return rows.filter((row) =>
    row.severity >= severity && inPeriod(row) &&
    (!state.confidence || row.confidence === state.confidence) &&
    (!state.rule || row.rule === state.rule) &&
    (!state.device || row.device === state.device && !row.broker) &&
    (!state.broker || row.broker === state.broker) &&
    words.every((word) => haystack(row).includes(word)));
}

/** @param {Device} device */
function deviceTerms(device) {
  const rules = [...device.faults, ...device.refusal_faults ?? [], ...device.broker_faults].map((fault) => fault.rule);
  return [device.name, device.username, ...device.addresses, ...rules, ...device.subscriptions.map((s) => s.filter)].join(' ').toLowerCase();
}

/** @param {ListedDevice[]} devices */
function matchingDevices(devices) {
  const words = searchWords();
  /** @param {ListedDevice} device */
  const haystack = (device) => device.haystack ??=
    [deviceTerms(device), ...[...device.topics, ...device.received].map(({ topic }) => topic.toLowerCase())].join(' ');
  return devices.filter((device) => words.every((word) => haystack(device).includes(word)));
}

/** @returns {[string | undefined, State][]} the parts of the filter that have no control of their own */
function chosenParts() {
  const [from, to] = [Number(state.from) || 0, Number(state.to) || 0].map((time) => Math.min(Math.max(time, 0), Number.MAX_SAFE_INTEGER));
  return [
    [state.rule && `rule ${state.rule}`, { rule: '' }],
    [state.device && `device ${state.device}`, { device: '' }],
    [state.broker && `broker ${state.broker}`, { broker: '' }],
    [state.to && `${duration(to - from)} from ${timestamp(from)}`, { from: '', to: '' }],
  ];
}

/** Says on paper what the controls say on the screen. */
function filterInWords() {
  const parts = [
    state.q && `the words "${state.q}"`,
    state.severity && `${SEVERITIES[Number(state.severity)] ?? state.severity} or worse`,
    state.confidence,
    ...chosenParts().map(([label]) => label),
  ].filter(Boolean);
  return parts.length > 0 ? `Filter: ${parts.join('; ')}.` : 'No filter is set.';
}

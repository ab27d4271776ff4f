// The findings, each with the report's diagram and fix.

/**
 * @typedef {{id: string, time: string, rule: string, severity: string, confidence: string, action: string, would_kill?: boolean,
 *   would_repair?: boolean, sender: string, message: string, client_id?: string, client_addr?: string, broker_addr?: string,
 *   count?: number, device?: string}} Finding
 */

/**
 * @param {Finding} f
 * @returns {Row}
 */
function rowOf(f) {
  return {
    id: f.id, time: micros(f.time), rule: f.rule, severity: SEVERITIES.indexOf(f.severity), confidence: f.confidence,
    action: f.would_kill ? 'kill' : f.would_repair ? 'repair' : f.action === 'flag' ? undefined : f.action,
    would: f.would_kill || f.would_repair,
    device: f.client_id || f.client_addr?.replace(/^\[|\]?:\d+$/g, '') || 'unknown device',
    broker: f.sender === 'broker' ? f.broker_addr ?? 'unknown' : undefined,
    message: f.message, count: f.count, terms: '',
  };
}

/**
 * While a finding is open the list stays as it is, so that new ones do not push it away from its reader.
 * @type {{query: string, list: Awaited<ReturnType<typeof askPage>>} | undefined}
 */
let shownFindings;

/** The address has only the device's ID, so its name comes from one of its findings. */
function chosenDevice() {
  const [first] = shownFindings?.list.items ?? [];
  return first?.device === state.device ? `device ${rowOf(first).device}` : 'one device';
}

/** @type {View} */
const findingsView = {
  tab: 'Findings',
  controls: () => [
    searchBox('Search the findings', 'Device, topic, address or rule'),
    ...findingChoices(),
    choice('sender', 'Whose fault', [['', 'Any sender'], ['client', 'Devices'], ['broker', 'Brokers']]),
    chips([[state.rule && `rule ${state.rule}`, { rule: '' }], [state.device && chosenDevice(), { device: '' }]]),
  ],
  async load(ask) {
    const { q, severity, confidence, sender, rule, device, page } = state;
    const filter = { q, severity, confidence, sender, rule, device };
    const open = openFindings().slice(0, PAGE_SIZE);
    const query = queryOf({ ...filter, page });
    const still = open.length > 0 && shownFindings?.query === query;
    const [list, ...bodies] = await Promise.all([
      still && shownFindings ? shownFindings.list : askPage(ask, 'findings', filter), ...open.map((id) => explain(ask, id))]);
    shownFindings = { query, list };
    const listed = /** @type {Finding[]} */ (list.items).map(rowOf);
    // A link may name a finding that has since left this page.
    const others = bodies.flatMap((body) => (body && !listed.some((row) => row.id === body.row.id) ? [body.row] : []));
    const gone = open.some((id, i) => !bodies[i] && !listed.some((row) => row.id === id));
    const heading = `${plural(list.total, 'finding')}, the newest first${open.length > 0 ? ' · paused while one is open' : ''}`;
    return {
      title: 'Findings',
      content: [el('h1', 'unseen', 'Findings'), pagedList('findings', heading, list.paging,
        gone && nothing('The finding that this address names is no longer kept.'),
        ...[...others, ...listed].map((row) => findingEntry(row, open, () => liveBody(bodies[open.indexOf(row.id)]))),
        list.total + others.length === 0 && nothing(queryOf(filter) ? 'No finding matches.' : 'No fault has been found.'))],
    };
  },
};

/**
 * @param {Ask} ask
 * @param {string} id
 * @returns {Promise<Explained & {device?: string} | undefined>}
 */
async function explain(ask, id) {
  try {
    return (await ask(`findings/${pathPart(id)}`)).body;
  } catch (error) {
    if (error instanceof Refusal && error.status === 404) return undefined;
    throw error;
  }
}

/** @param {Explained & {device?: string} | undefined} finding */
function liveBody(finding) {
  if (!finding) return findingStandIn('Its evidence is no longer kept.');
  return findingBody(finding, false, finding.device && link('more', { view: 'device', id: finding.device }, "This device's timeline and live trace"));
}

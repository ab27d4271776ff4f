// One device: how it stands, its timeline, its packets as they pass, and its topics.

/** @typedef {{time: string, event: string, connection?: Connection, finding?: Finding}} Happening */

const TIMELINE_PAGE = 100;

/** @type {View} */
const deviceView = {
  tab: 'Devices',
  async load(ask, fleet) {
    const { body } = await ask(`devices/${pathPart(state.id ?? '')}`, { limit: String(TIMELINE_PAGE), before: state.before });
    const device = /** @type {Device & {timeline: Happening[]}} */ (body);
    const unlisted = device.from_client.unlisted_messages;
    return {
      title: wire(device.name).textContent ?? '',
      follow: device.id,
      content: [
        deviceHead(device, micros(fleet.time)),
        el('div', 'pair',
          card('Timeline (UTC)', '', ...timeline(device.timeline)),
          card('Live trace', 'traced', attrs(el('div', '', ...trace.content()), { id: 'trace' }))),
        card('Publishes', '',
          device.topics.length > 0 ? topicTable(device.topics, { Payloads: payloadTag }) : nothing('It has published nothing.'),
          unlisted && el('p', 'detail', `${plural(unlisted, 'more message')} had a topic that is not listed.`)),
        device.subscriptions.length > 0 && card('Subscribes to', '',
          table('', ['Filter', '#QoS'], device.subscriptions.map(({ filter, qos }) => ({ key: filter, cells: [wireName(filter), String(qos)] }))),
          device.more_subscriptions && el('p', 'detail', 'It has more subscriptions than are kept.')),
        device.received.length > 0 && card('Receives', '', topicTable(device.received, {})),
      ],
    };
  },
};

/**
 * @param {Device} device
 * @param {number} now
 */
function deviceHead(device, now) {
  const last = device.connections.find((connection) => !connection.closed) ?? device.connections[0] ?? device.refusals[0];
  const since = device.online ? last?.opened : last?.closed;
  const status = presence(device);
  /** @param {string | undefined} text */
  const named = (text) => text && wireName(text);
  return el('section', 'card device-head',
    el('div', '',
      el('h1', '', wire(device.name)),
      el('p', 'standing', el('b', `dot ${status}`, status[0].toUpperCase() + status.slice(1)),
        since && ` ${status === 'refused' ? 'at' : 'since'} ${timestamp(micros(since)).slice(0, 19)} UTC, ${ago(since, now)}.`,
        lastEnding(device) && ` ${lastEnding(device)}.`),
      deviceFaults(device),
      el('dl', 'totals',
        counted(device.from_client.messages, 'message'), figure(number(device.from_broker.messages), 'received'),
        counted(device.connection_count, 'connection'), device.refusal_count > 0 && counted(device.refusal_count, 'refusal'),
        counted(device.findings, 'finding'))),
    factList([
      ['user name', named(device.username)],
      ['certificate', named(device.tls_subject)],
      ['addresses', named(device.addresses.join(', '))],
      ['protocol', device.protocol && `MQTT ${device.protocol}${last?.tls ? ' over TLS' : ''}`],
      ['Keep Alive', last && (last.keep_alive ? `${last.keep_alive} s` : 'off')],
      ['broker', named(last?.broker_addr)],
      ['dialled from', named(last?.local_addr)],
      ['first seen', `${timestamp(micros(device.first_seen)).slice(0, 19)} UTC`],
      ['last seen', ago(device.last_seen, now)],
    ]));
}

/**
 * @param {Happening[]} happenings the newest first
 * @returns {Child[]}
 */
function timeline(happenings) {
  const items = happenings.flatMap((happening, i) => {
    const time = timestamp(micros(happening.time));
    const newDay = i === 0 || happening.time.slice(0, 10) !== happenings[i - 1].time.slice(0, 10);
    const [tone, ...words] = describe(happening);
    const key = `${happening.event} ${happening.finding?.id ?? happening.connection?.conn_id}`;
    return [newDay && el('li', 'day', time.slice(0, 10)), keyed(key, el('li', tone, el('time', 'muted', time.slice(11, 19)), el('div', '', ...words)))];
  });
  // A page may end among entries of one instant. The next one then has them all.
  const last = happenings[happenings.length - 1];
  const older = happenings.filter(({ time }) => time !== last.time).pop() ?? last;
  return [
    happenings.length > 0 ? scrolling('Timeline', el('ol', 'timeline', ...items)) : nothing('Nothing is recorded.'),
    el('p', 'notices',
      state.before && link('more', { ...state, before: '' }, 'Latest'),
      happenings.length >= TIMELINE_PAGE && link('more', { ...state, before: older.time }, 'Older')),
  ];
}

/**
 * @param {Happening} happening
 * @returns {[string, ...Child[]]} its colour, and its words
 */
function describe({ event, connection: c, finding }) {
  if (finding) {
    const row = rowOf(finding);
    return [finding.severity,
      el('span', 'headline', link('', { view: 'findings', device: state.id, open: row.id }, el('b', '', row.rule)),
        actionTag(row), row.broker && tag("broker's fault"), row.count && tag(plural(row.count, 'time'))),
      wire(row.message, 'detail')];
  }
  if (!c) return ['', event];
  if (event === 'connect') {
    const session = c.clean ? 'clean session' : c.session_present ? 'session resumed' : 'new session';
    return [c.accepted ? 'online' : 'refused', c.accepted ? 'Connected' : 'Tried to connect', el('span', 'detail', `from ${c.client_addr}${c.accepted ? ` · ${session}` : ''}`)];
  }
  const lasted = duration(Math.max(0, micros(c.closed ?? c.opened) - micros(c.opened)));
  const tone = c.reason === 'killed' ? 'bad' : c.reason === 'disconnect' || c.reason === 'shutdown' ? 'offline' : 'doubt';
  return [tone, ending(c), el('span', 'detail', `after ${lasted} and ${plural(c.from_client.messages, 'message')}`)];
}

/**
 * @param {string} label
 * @param {Child} content
 * @returns {HTMLElement} a box that the keyboard can scroll
 */
function scrolling(label, content) {
  return attrs(el('div', 'scrolling', content), { tabindex: '0', role: 'group', 'aria-label': label });
}

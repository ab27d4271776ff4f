// The parts of a device that both pages show. The types mirror those of the package devices.

/**
 * @typedef {{packets: number, bytes: number, messages: number, unlisted_messages?: number}} Traffic
 * @typedef {{conn_id: string, opened: string, closed?: string, client_addr: string, broker_addr?: string, local_addr?: string,
 *   tls: boolean, clean: boolean, keep_alive: number, accepted: boolean, session_present?: boolean, reason?: string,
 *   closed_by?: string, code?: number, code_name?: string, rule?: string, taken_by?: string, cause?: string,
 *   from_client: Traffic, from_broker: Traffic}} Connection
 * @typedef {{topic: string, messages: number, bytes: number, min_size: number, max_size: number, qos: number,
 *   retained?: boolean, payloads?: string, compared?: number}} Topic
 * @typedef {{rule: string, severity: string, count: number}} Fault
 * @typedef {{id: string, name: string, client_id: string, username?: string, tls_subject?: string, protocol?: string,
 *   addresses: string[], online: boolean, accepted: boolean, first_seen: string, last_seen: string, password_in_clear: boolean,
 *   from_client: Traffic, from_broker: Traffic, connection_count: number, connections: Connection[], refusal_count: number,
 *   refusals: Connection[], refusal_faults?: Fault[], topics: Topic[], received: Topic[], subscriptions: {filter: string, qos: number}[],
 *   more_subscriptions?: boolean, findings: number, faults: Fault[], broker_findings: number, broker_faults: Fault[],
 *   repairs: number, would_repair?: number}} Device
 */

/** @type {Record<string, string>} */
const ENDINGS = {
  'taken-over': 'Taken over by a newer connection',
  'keep-alive': 'Silent past its Keep Alive',
  refused: 'Refused by the broker',
  'second-connect': 'Restarted by a second CONNECT',
  crash: 'The proxy stopped with no warning',
};

/**
 * @param {Connection} connection one that has ended
 * @returns {string} why, in words
 */
function ending({ reason = '', closed_by: by, accepted, code, code_name: codeName, rule, taken_by: winner, cause }) {
  const side = by === 'client' ? 'the device' : by === 'proxy' ? 'mqttwarden' : `the ${by}`;
  const text = {
    disconnect: `Disconnected by ${side}`,
    closed: `Closed by ${side}, with no ${accepted ? 'DISCONNECT' : 'CONNACK'}`,
    reset: `Reset by ${side}`,
    shutdown: `The ${by} shut down`,
  }[reason] ?? ENDINGS[reason] ?? reason;
  // A capture does not show who closed for the broker.
  if (rule) return by === 'proxy' ? `Cut off by mqttwarden for ${rule}` : `Closed by ${side} after ${rule}`;
  if (winner) return `${text} from ${winner}`;
  if (cause) return `Closed by mqttwarden: ${cause}`;
  return code ? `${text}: ${codeName ?? 'code'} (0x${code.toString(16).toUpperCase().padStart(2, '0')})` : text;
}

/**
 * @param {Device} device
 * @returns {string} "online", "offline" or "refused"
 */
function presence(device) {
  return device.online ? 'online' : !device.accepted && device.refusal_count > 0 ? 'refused' : 'offline';
}

/**
 * @param {Device} device
 * @returns {string} how its last connection ended, and what has become of an attempt since
 */
function lastEnding({ online, connections: [last], refusals: [attempt] }) {
  if (online) return '';
  const isLater = attempt && (!last || !attempt.closed || micros(attempt.closed) >= micros(last.closed ?? ''));
  const attempted = isLater && (attempt.closed ? ending(attempt) : 'No CONNACK by the end of the capture');
  return [last?.reason && ending(last), attempted].filter(Boolean).join('. A later attempt: ');
}

/** @param {Device} device */
function deviceOrigin(device) {
  const place = device.name === device.addresses[0] ? 'no client identifier' : device.addresses[0];
  const parts = [device.username && `user ${device.username}`, place, device.protocol && `MQTT ${device.protocol}`];
  // A name that is cut, or is no UTF-8, may look like another.
  if (/[…\ufffd]/.test(device.name)) parts.push(`id ${device.id}`);
  return el('span', 'detail', ...parts.filter(Boolean).flatMap((text, i) => [i > 0 && ' · ', wire(text ?? '')]));
}

/**
 * @param {Device} device
 * @param {(fault: Fault, byBroker: boolean) => State} to where a fault's tag leads
 */
function faultTags(device, to) {
  /** @type {(fault: Fault, whose?: string, byBroker?: boolean) => HTMLElement} whose is empty for the device's own */
  const faultTag = (fault, whose = '', byBroker = false) => keyed(whose + fault.rule, link(`tag ${whose ? '' : `toned ${fault.severity}`}`,
    to(fault, byBroker), whose, el('span', 'rule', fault.rule, fault.count > 1 && el('b', '', ` ${number(fault.count)}`))));
  const tags = [
    ...device.faults.map((fault) => faultTag(fault)),
    device.repairs > 0 && tag(`${number(device.repairs)} repaired`, 'action-repair'),
    device.would_repair && tag(`${number(device.would_repair)} to repair`, 'action-repair'),
    device.password_in_clear && tag('password in the clear', 'toned medium'),
    ...(device.refusal_faults ?? []).map((fault) => faultTag(fault, 'not accepted: ')),
    ...device.broker_faults.map((fault) => faultTag(fault, "broker's ", true)),
  ];
  return tags.some(Boolean) && el('span', 'tags', ...tags);
}

/** @param {Topic} topic */
function payloadTag({ payloads, compared = 0 }) {
  if (payloads === 'repeat') return attrs(tag('repeat', 'toned medium'), { title: 'Equal content came again as a new message: not for --unique' });
  if (payloads === 'unique') return attrs(tag('unique', 'toned good'), { title: `No repeat in ${plural(compared, 'message')}` });
  return payloads && el('span', 'muted', 'too few to tell');
}

/**
 * @template {Topic} T
 * @param {T[]} topics
 * @param {Record<string, (topic: T) => Child>} more further columns, by their heading
 */
function topicTable(topics, more) {
  return table('topics', ['Topic', '#Messages', '#Size', '#In all', '#QoS', ...Object.keys(more)], topics.map((topic) => ({
    key: topic.topic,
    cells: [
      el('span', '', wireName(topic.topic), topic.retained && ' ', topic.retained && tag('retained')),
      number(topic.messages),
      topic.min_size === topic.max_size ? bytes(topic.max_size) : `${bytes(topic.min_size)} to ${bytes(topic.max_size)}`,
      bytes(topic.bytes),
      String(topic.qos),
      ...Object.values(more).map((cell) => cell(topic)),
    ],
  })));
}

// What was tested: the devices, and the topics that they used.

const TOPICS_OF_A_DEVICE = 3;

/** @param {Device[]} devices */
function deviceTable(devices) {
  return table('devices', ['Device', 'Topics', '#Messages', '#Connections', 'At the end', 'Faults'], devices.map((device) => ({
    key: device.id,
    cells: [
      el('span', '', wireName(device.name), deviceOrigin(device)),
      someTopics(device),
      number(device.from_client.messages),
      number(device.connection_count + device.refusal_count),
      device.online ? 'Still connected' : lastEnding(device),
      faultTags(device, ({ rule }, byBroker) => (byBroker ? { rule, q: device.name } : { rule, device: device.name })) || tag('none', 'toned good'),
    ],
  })));
}

/** @param {Device} device */
function someTopics({ topics, subscriptions }) {
  const all = [...topics.map(({ topic }) => ['', topic]), ...subscriptions.map(({ filter }) => ['subscribes to ', filter])];
  return all.length > 0 && el('span', '',
    ...all.slice(0, TOPICS_OF_A_DEVICE).map(([verb, name]) => el('div', '', verb && el('small', 'muted', verb), wireName(name))),
    all.length > TOPICS_OF_A_DEVICE && el('span', 'detail', `and ${number(all.length - TOPICS_OF_A_DEVICE)} more`));
}

/** @typedef {Topic & {publishers: number, delivered: number}} SharedTopic */

/**
 * Adds up the topics of some devices. A word of the search may be in the topic, or in its device.
 * @param {Device[]} devices
 * @returns {SharedTopic[]} the busiest first
 */
function sharedTopics(devices) {
  /** @type {Map<string, SharedTopic>} */
  const byName = new Map();
  const words = searchWords();
  for (const device of devices) {
    const wanted = words.filter((word) => !deviceTerms(device).includes(word));
    for (const own of [...device.topics, ...device.received]) {
      if (!wanted.every((word) => own.topic.toLowerCase().includes(word))) continue;
      const sum = byName.get(own.topic) ?? { ...own, messages: 0, bytes: 0, compared: 0, publishers: 0, delivered: 0 };
      byName.set(own.topic, sum);
      addTopic(sum, own);
    }
  }
  return [...byName.values()].sort((a, b) => b.messages + b.delivered - a.messages - a.delivered || (a.topic < b.topic ? -1 : 1));
}

/**
 * @param {SharedTopic} sum
 * @param {Topic} topic one that the device receives has no word on its payloads
 */
function addTopic(sum, topic) {
  sum.min_size = Math.min(sum.min_size, topic.min_size);
  sum.max_size = Math.max(sum.max_size, topic.max_size);
  sum.qos = Math.max(sum.qos, topic.qos);
  sum.retained ||= topic.retained;
  if (!topic.payloads) {
    sum.delivered += topic.messages;
    return;
  }
  sum.publishers++;
  sum.messages += topic.messages;
  sum.bytes += topic.bytes;
  sum.compared = (sum.compared ?? 0) + (topic.compared ?? 0);
  // One device whose payloads repeat makes the topic unsafe, and one that is not yet known leaves it open.
  sum.payloads = ['repeat', 'unknown', 'unique'].find((answer) => answer === sum.payloads || answer === topic.payloads);
}

/** @param {SharedTopic[]} topics */
function sharedTopicTable(topics) {
  return topicTable(topics, { '#Publishers': (t) => number(t.publishers), '#Delivered': (t) => number(t.delivered), Payloads: payloadTag });
}

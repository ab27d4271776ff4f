// The devices: one by one, or in groups that have the same faults.

function deviceControls() {
  const grouped = state.view === 'groups';
  /** @type {(label: string, view: string) => Child} */
  const tab = (label, view) => attrs(link('', refiltered({ view, group: '' }), label), { 'aria-current': state.view === view && 'page' });
  return [
    el('nav', 'tabs', tab('List', 'devices'), tab('By shared faults', 'groups')),
    searchBox('Search the devices', 'Name, user, address, topic or rule'),
    choice('state', 'State', [['', 'Any state'], ['online', 'Online'], ['offline', 'Offline'], ['faulty', 'Faulty'], ['repaired', 'Repaired'],
      ['refused', 'Refused'], ['clear-password', 'Password in the clear']]),
    !grouped && choice('sort', 'Order', [['', 'By name'], ['last_seen', 'Last seen'], ['findings', 'Most findings'],
      ['messages', 'Most messages'], ['connections', 'Most connections']]),
    chips([
      [state.rule && `rule ${state.rule}`, { rule: '' }],
      [state.group && `exactly ${state.group.replaceAll(',', ' + ')}`, { group: '' }],
    ]),
  ];
}

function deviceFilter() {
  return { q: state.q, state: state.state, rule: state.rule, group: state.group };
}

/** @type {View} */
const devicesView = {
  tab: 'Devices',
  controls: deviceControls,
  async load(ask, fleet) {
    const { items, total, paging } = await askPage(ask, 'devices', { ...deviceFilter(), sort: state.sort });
    const filtered = Object.values(deviceFilter()).some(Boolean);
    const heading = filtered ? `${number(total)} of ${plural(Math.max(total, fleet.devices.total), 'device')}` : plural(total, 'device');
    return {
      title: 'Devices',
      content: [el('h1', 'unseen', 'Devices'), pagedList('devices', heading, paging,
        total > 0 ? deviceTable(items, micros(fleet.time)) : nothing(filtered ? 'No device matches.' : 'No device has connected yet.'))],
    };
  },
};

/**
 * @param {string} time
 * @param {number} now by the proxy's clock, since the browser's may be wrong
 */
function ago(time, now) {
  const span = now - micros(time);
  return span < 2 * SECOND ? 'just now' : `${roughly(span)} ago`;
}

/** @param {number} span */
function roughly(span) {
  const unit = [86400, 3600, 60, 1].map((seconds) => seconds * SECOND).find((size) => span >= size) ?? 1000;
  return duration(Math.floor(Math.max(span, 0) / unit) * unit);
}

/**
 * @param {Device[]} devices
 * @param {number} now
 */
function deviceTable(devices, now) {
  return table('devices', ['Device', 'State', '#Messages', '#Connections', 'Faults'], devices.map((device) => ({
    key: device.id,
    cells: [
      el('span', '', link('', { view: 'device', id: device.id }, wireName(device.name)), deviceOrigin(device)),
      el('span', '', el('span', `dot ${presence(device)}`, presence(device)), el('span', 'muted', ` · seen ${ago(device.last_seen, now)}`),
        lastEnding(device) && el('span', 'detail', lastEnding(device))),
      number(device.from_client.messages),
      number(device.connection_count),
      deviceFaults(device),
    ],
  })));
}

/** @param {Device} device */
function deviceFaults(device) {
  return faultTags(device, ({ rule }, byBroker) => ({ view: 'findings', device: device.id, rule, sender: byBroker ? 'broker' : 'client' }));
}

/** @typedef {{group: string, rules: string[], severity: string, devices: number, online: number, findings: number, names: string[]}} Group */

/** @type {View} */
const groupsView = {
  tab: 'Devices',
  controls: deviceControls,
  async load(ask) {
    const { items, total, paging } = await askPage(ask, 'groups', deviceFilter());
    const groups = /** @type {Group[]} */ (items);
    return {
      title: 'Devices by shared faults',
      content: [el('h1', 'unseen', 'Devices by shared faults'), pagedList('groups', `${plural(total, 'group')}, each with one set of faults`, paging,
        total > 0 ? el('div', 'groups', ...groups.map(groupCard)) : nothing('No device with a fault matches.'))],
    };
  },
};

/** @param {Group} group */
function groupCard({ group, rules, severity, devices, online, findings, names }) {
  return keyed(group, link(`card group ${severity}`, refiltered({ view: 'devices', group }),
    el('b', '', plural(devices, 'device')),
    el('span', 'tags', ...rules.map((rule) => tag(rule, 'toned'))),
    el('span', 'detail', `${plural(findings, 'finding')}, ${severity} at worst · ${number(online)} online`),
    el('span', 'names', ...names.flatMap((name, i) => [i > 0 && ', ', wireName(name)]),
      devices > names.length && ` and ${number(devices - names.length)} more`)));
}

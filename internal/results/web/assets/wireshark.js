// Display filters that bring up a finding's packets in Wireshark.

/**
 * @param {Evidence} evidence
 * @param {Step[]} steps
 * @param {boolean} inFiles as for findingBody
 * @returns {[string, string][]} a label and a filter for the frames in each file, then for the whole connections
 */
function wiresharkFilters(evidence, steps, inFiles) {
  /** @type {Map<string, Set<number>>} */
  const framesByFile = new Map();
  for (const { file = '', frame } of [...steps, evidence]) {
    if (frame && inFiles) framesByFile.set(file, (framesByFile.get(file) ?? new Set()).add(frame));
  }
  /** @type {[string, string][]} */
  const filters = [...framesByFile].map(([file, frames]) => [
    file ? `These frames of ${file}` : 'These frames',
    `frame.number in {${[...frames].sort((a, b) => a - b).join(', ')}}`,
  ]);
  const clients = new Set([...steps, evidence].map(({ client }) => client).filter(Boolean));
  if (clients.size > 0) {
    filters.push([clients.size > 1 ? 'The whole connections' : 'The whole connection', [...clients].map(connectionFilter).join(' || ')]);
  }
  return filters;
}

/** @param {string} address such as "192.0.2.1:40001" or "[2001:db8::1]:40001" */
function connectionFilter(address) {
  const colon = address.lastIndexOf(':');
  const host = address.slice(0, colon).replace(/^\[|(%.*)?\]$/g, '');
  return `(${host.includes(':') ? 'ipv6' : 'ip'}.addr == ${host} && tcp.port == ${address.slice(colon + 1)})`;
}

/** @param {[string, string]} labelled */
function copyableFilter([label, filter]) {
  const copy = button('', async ({ target }) => {
    const pressed = /** @type {HTMLElement} */ (target);
    getSelection()?.selectAllChildren(/** @type {Element} */ (pressed.previousElementSibling));
    try {
      await navigator.clipboard.writeText(filter);
      pressed.textContent = 'Copied';
    } catch {
      pressed.textContent = 'Selected';
    }
  }, 'Copy');
  return el('div', 'wireshark', wire(label, 'muted'), el('code', '', filter), copy);
}

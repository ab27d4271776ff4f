// All state lives in the address's fragment, so a link carries it, Back undoes it, and no server sees it.

/** @typedef {Record<string, string | undefined>} State */

/** @type {State} */
let state = stateOf(location.hash);
let redraw = () => {};
/** The control whose typing made the latest entry of the history. More typing replaces that entry. */
let typingIn = '';

/** @param {string} fragment */
function stateOf(fragment) {
  return Object.fromEntries(new URLSearchParams(fragment.slice(1)));
}

/** @param {State} wanted */
function queryOf(wanted) {
  return String(new URLSearchParams(Object.entries(wanted).flatMap(([name, value]) => (value ? [[name, value]] : []))));
}

/**
 * @param {State} change to a filter
 * @returns {State} the state with it, at the start of its lists
 */
function refiltered(change) {
  const kept = Object.entries(state).filter(([name]) => name !== 'open' && !name.endsWith('page'));
  return { ...Object.fromEntries(kept), ...change };
}

/**
 * @param {string} className
 * @param {State} to
 * @param {Child[]} children
 */
function link(className, to, ...children) {
  return attrs(el('a', className, ...children), { href: `#${queryOf(to)}` });
}

/**
 * @param {State} to
 * @param {string} typing names the control, if this is for a keystroke
 */
function go(to, typing = '') {
  const fragment = `#${queryOf(to)}`;
  if (fragment === `#${queryOf(state)}`) return;
  try {
    history[typing && typing === typingIn ? 'replaceState' : 'pushState'](null, '', fragment);
  } catch {
    // A sandboxed preview has no history, and the page works without it.
  }
  [state, typingIn] = [stateOf(fragment), typing];
  fillControls();
  redraw();
}

/** Gives each control the value of its part of the state. */
function fillControls() {
  for (const control of /** @type {NodeListOf<HTMLInputElement>} */ (document.querySelectorAll('[data-state]'))) {
    const value = state[control.dataset.state ?? ''] ?? '';
    if (control.value !== value) control.value = value;
  }
}

/** @param {() => void} draw is called for every change of state */
function followAddress(draw) {
  redraw = draw;
  addEventListener('hashchange', () => {
    [state, typingIn] = [stateOf(location.hash), ''];
    fillControls();
    draw();
  });
  document.addEventListener('click', (event) => {
    const anchor = /** @type {Element} */ (event.target).closest('a[href^="#"]');
    if (!anchor || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    go(stateOf(anchor.getAttribute('href') ?? ''));
  });
  document.addEventListener('input', ({ target }) => {
    const control = /** @type {HTMLInputElement} */ (target);
    const name = control.dataset.state;
    if (name) go(refiltered({ [name]: control.value }), control.type === 'search' ? name : '');
  });
  document.addEventListener('keydown', (event) => {
    const search = document.querySelector('input[type=search]');
    if (event.key !== '/' || !(search instanceof HTMLElement) || /** @type {Element} */ (event.target).matches('input, select')) return;
    event.preventDefault();
    search.focus();
  });
  fillControls();
}

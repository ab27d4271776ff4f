// Chooses the view that the address names, and keeps it fresh. This file sorts after the views that it lists.

/**
 * @typedef {{title: string, content: Child[], follow?: string}} Loaded follow names a device to trace
 * @typedef {{tab: string, controls?: () => Child[], load: (ask: Ask, fleet: Fleet) => Promise<Loaded>}} View
 */

const REFRESH_MS = 2000;
const TYPING_MS = 150;

const VIEWS = new Map([['devices', devicesView], ['groups', groupsView], ['device', deviceView], ['findings', findingsView]]);
/** @type {[string, State][]} */
const TABS = [['Fleet', {}], ['Devices', { view: 'devices' }], ['Findings', { view: 'findings' }]];

class Dashboard {
  /** @type {AbortController | undefined} */
  loading;
  timer = 0;
  /** Names the view that is on the screen, if any. */
  shown = '';
  /** @type {Fleet | undefined} as of the last answer */
  fleet;
  needsToken = false;

  get view() {
    return VIEWS.get(state.view ?? '') ?? fleetView;
  }

  get wanted() {
    return `${this.view.tab} ${state.id ?? ''}`;
  }

  /** @param {number} delay in milliseconds */
  refreshIn(delay) {
    this.loading?.abort();
    this.loading = undefined;
    clearTimeout(this.timer);
    if (!this.needsToken && !(document.hidden && this.shown)) this.timer = setTimeout(() => this.refresh(), delay);
  }

  async refresh() {
    const attempt = this.loading = new AbortController();
    const patience = setTimeout(() => attempt.abort(), REQUEST_PATIENCE_MS);
    try {
      const ask = asker(attempt.signal);
      const { body: fleet } = await ask('fleet', { window: chosenWindow() });
      // Another version's routes may not fit this script.
      if (this.fleet && fleet.version !== this.fleet.version) location.reload();
      const loaded = await this.view.load(ask, this.fleet = fleet);
      if (this.loading === attempt) this.draw(loaded, true, databaseTrouble(fleet));
    } catch (error) {
      if (this.loading === attempt) this.drawFailure(error);
    } finally {
      clearTimeout(patience);
    }
    if (this.loading === attempt) this.refreshIn(REFRESH_MS);
  }

  /**
   * @param {Loaded} loaded
   * @param {boolean} reachable
   * @param {Child} trouble
   */
  draw({ title, content, follow = '' }, reachable, trouble = false) {
    const [before, now] = [this.shown, this.needsToken ? 'token' : this.wanted];
    this.shown = now;
    document.title = `${title} · mqttwarden`;
    this.drawFrame(reachable, trouble);
    trace.follow(follow);
    show(byId('filter'), ...(this.needsToken ? [] : this.view.controls?.() ?? []));
    fillControls();
    show(byId('view'), keyed(now, el('div', 'view', ...content)));
    trace.draw();
    if (before === now) return;
    // As on a new page: reading starts at its top, unless the tabs are in use.
    if (before && !byId('tabs').contains(document.activeElement)) byId('main').focus({ preventScroll: true });
    scrollTo(0, 0);
    revealOpenFinding();
  }

  /**
   * @param {boolean} reachable
   * @param {Child} trouble
   */
  drawFrame(reachable, trouble) {
    const { fleet } = this;
    show(byId('tabs'), ...(this.needsToken ? [] : TABS).map(([label, to]) => attrs(link('', to, label), { 'aria-current': label === this.view.tab && 'page' })));
    show(byId('proxy'), ...(!fleet ? [] : [
      el('span', `dot ${reachable ? 'online' : 'bad'}`, reachable ? 'Live' : 'No answer'),
      tag(`${fleet.mode} mode${fleet.dry_run ? ', dry run' : ''}`, `toned ${fleet.mode === 'repair' ? 'repair' : 'accent'}`),
      token && button('', () => this.askForToken(''), 'Sign out'),
    ]));
    show(byId('trouble'), trouble && el('p', 'card doubt', trouble));
    show(byId('footer'), fleet && wire(`mqttwarden ${fleet.version} on ${fleet.sensor}, running since ` +
      `${timestamp(micros(fleet.started)).slice(0, 19)} UTC. This page changes nothing, and holds no payload or password.`));
    document.body.classList.toggle('stale', !reachable);
  }

  /** @param {unknown} error */
  drawFailure(error) {
    if (error instanceof Refusal && error.status === 401) {
      this.askForToken(token ? 'That is not the token.' : '');
    } else if (error instanceof Refusal && error.status < 500) {
      const title = error.status === 404 ? 'Not found' : error.status === 403 ? 'Not allowed' : 'This address asks for the impossible';
      const back = error.status !== 403 && link('more', { view: state.view === 'device' ? 'devices' : state.view }, 'Start again');
      this.draw({ title, content: [el('section', 'card alone', el('h1', '', title), el('p', '', wire(error.message)), back)] }, true);
    } else if (this.shown === this.wanted && this.fleet) {
      this.drawFrame(false, `The proxy does not answer. This is how things stood at ${timestamp(micros(this.fleet.time)).slice(11, 19)} UTC. Trying again…`);
    } else {
      this.draw({ title: 'No answer', content: [] }, false, 'The proxy does not answer. Trying again…');
      this.shown = '';
    }
  }

  /**
   * Forgets the token, and all that it has shown.
   * @param {string} complaint
   */
  askForToken(complaint) {
    setToken('');
    [this.needsToken, this.fleet, shownFindings] = [true, undefined, undefined];
    this.refreshIn(0);
    byId('view').replaceChildren();
    const form = tokenForm(complaint, (given) => {
      setToken(given);
      this.needsToken = false;
      this.refreshIn(0);
    });
    this.draw({ title: 'Sign in', content: [form] }, true);
    byId('token').focus();
  }
}

/** @param {Fleet} fleet */
function databaseTrouble({ database }) {
  if (database.state === 'loading') return 'The proxy is still reading its database, so devices and findings from before its start may be missing.';
  const lead = database.state === 'failing' ? 'The database cannot be written, so a restart would forget what is new' : 'The database has had trouble';
  return database.error && wire(`${lead}: ${database.error}`);
}

/**
 * The field has no name and the form is never sent, so the token cannot reach an address.
 * @param {string} complaint
 * @param {(token: string) => void} use
 */
function tokenForm(complaint, use) {
  const field = attrs(el('input', ''), { id: 'token', type: 'password', autocomplete: 'off', required: '', 'aria-invalid': Boolean(complaint) && 'true' });
  const form = el('form', 'card alone',
    el('h1', '', 'Sign in'),
    attrs(el('label', '', 'The admin token, from the file that ', el('code', '', '--admin-token-file'), ' names'), { for: 'token' }),
    el('div', 'field', field, el('button', 'primary', 'Open')),
    complaint && attrs(el('p', 'complaint bad', complaint), { role: 'alert' }),
    el('p', 'detail', 'It is kept in this tab until you sign out or close it.',
      !isSecureContext && ' This page did not come over HTTPS, so the network can read the token.'));
  form.addEventListener('submit', (event) => {
    event.preventDefault();
    use(field.value.trim());
  });
  return form;
}

function main() {
  const dashboard = new Dashboard();
  followAddress(() => dashboard.refreshIn(typingIn ? TYPING_MS : 0));
  document.addEventListener('visibilitychange', () => {
    trace.follow(trace.device);
    dashboard.refreshIn(0);
  });
  scrollClearOf(byId('filter'));
  dashboard.refreshIn(0);
}

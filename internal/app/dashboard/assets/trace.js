// Follows one device's packets as they pass.

/** @typedef {{time: string, event: string, text: string, sender?: string, severity?: string, finding_id?: string, key?: number}} TraceLine */

const TRACE_LINES = 200;
const TRACE_DRAW_MS = 200;
const TRACE_RETRY_MS = 2000;
/** The server writes at least every 10 s, so a longer silence is a dead connection. */
const TRACE_SILENCE_MS = 30_000;

class Trace {
  /** @type {TraceLine[]} the oldest first */
  lines = [];
  device = '';
  paused = false;
  trouble = '';
  counted = 0;
  drawDue = false;
  /** @type {AbortController | undefined} */
  running;

  /** @param {string} device its ID, or '' for none */
  follow(device) {
    if (device !== this.device) {
      this.stop();
      [this.device, this.lines, this.paused, this.trouble] = [device, [], false, ''];
    }
    // A browser has few connections to one server, and the server few traces: a hidden tab takes none.
    if (!device || this.paused || document.hidden) this.stop();
    else if (!this.running) this.run();
    this.draw();
  }

  stop() {
    this.running?.abort();
    this.running = undefined;
  }

  async run() {
    const attempt = this.running = new AbortController();
    try {
      await this.read(attempt);
      this.trouble = 'The proxy ended the trace.';
    } catch (error) {
      if (this.running !== attempt) return;
      this.trouble = error instanceof Refusal ? error.message : 'The trace is cut off.';
    }
    this.draw();
    setTimeout(() => { if (this.running === attempt) this.run(); }, TRACE_RETRY_MS);
  }

  /** @param {AbortController} attempt */
  async read(attempt) {
    const watch = () => setTimeout(() => attempt.abort(), TRACE_SILENCE_MS);
    let silence = watch();
    try {
      const response = await request('trace', { name: this.device }, attempt.signal);
      const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
      let partial = '';
      for (let chunk = await reader.read(); !chunk.done && this.running === attempt; chunk = await reader.read()) {
        clearTimeout(silence);
        silence = watch();
        const texts = (partial + chunk.value).split('\n');
        partial = texts.pop() ?? '';
        // Of a flood, only the lines that could be shown are parsed.
        this.add(texts.filter(Boolean).slice(-TRACE_LINES).map((text) => JSON.parse(text)));
      }
    } finally {
      clearTimeout(silence);
    }
  }

  /** @param {TraceLine[]} lines */
  add(lines) {
    for (const line of lines) {
      line.key = this.counted++;
      if (line.event === 'start') line.text = this.lines.length > 0 ? 'Following again, after a gap' : 'Following from here';
    }
    this.trouble = '';
    this.lines = [...this.lines, ...lines].slice(-TRACE_LINES);
    if (this.drawDue) return;
    this.drawDue = true;
    setTimeout(() => {
      this.drawDue = false;
      this.draw();
    }, TRACE_DRAW_MS);
  }

  draw() {
    const box = document.getElementById('trace');
    if (box) show(box, ...this.content());
  }

  /** @returns {Child[]} */
  content() {
    const toggle = () => {
      this.paused = !this.paused;
      this.follow(this.device);
    };
    return [
      button('pause', toggle, this.paused ? 'Resume' : 'Pause'),
      this.trouble && !this.paused && el('p', 'detail', `${this.trouble} Trying again…`),
      scrolling('Packets, the newest first', el('ol', 'trace', ...this.lines.map((line) => this.item(line)).reverse())),
    ];
  }

  /** @param {TraceLine} line */
  item({ time, event, text, sender, severity, finding_id: finding, key }) {
    const fromBroker = sender === 'broker';
    const way = event === 'packet' && attrs(el('span', fromBroker ? 'muted' : 'sent', fromBroker ? '←' : '→'),
      { role: 'img', 'aria-label': fromBroker ? 'to the device' : 'from the device', title: fromBroker ? 'to the device' : 'from the device' });
    return keyed(String(key), el('li', `trace-${event} ${severity ?? ''}`,
      el('time', 'muted', timestamp(micros(time)).slice(11)),
      way || el('span', '', '•'),
      finding ? link('', { view: 'findings', device: this.device, open: finding }, wire(text)) : wire(text)));
  }
}

const trace = new Trace();

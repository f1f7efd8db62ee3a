// The browser side of widget.py: forwards input to the kernel, and draws the images and overlay that it returns.
// At most one request is in flight; input is queued until the reply arrives.

const BUTTONS = ["left", "middle", "right"];
const KEY_NAMES = { " ": "space", Control: "ctrl" };
const DELTA_PER_NOTCH = [100, 3, 1]; // by WheelEvent.deltaMode

function appendElement(tag, className, parent) {
  return parent.appendChild(Object.assign(document.createElement(tag), { className }));
}

function drawOverlay(context, { outline, progress, timeline_height }) {
  const { width, height } = context.canvas;
  context.strokeStyle = "#ffa01e";
  context.beginPath();
  for (const [x0, y0, x1, y1] of outline) {
    context.moveTo(x0 + 0.5, y0 + 0.5);
    context.lineTo(x1 + 0.5, y1 + 0.5);
  }
  context.stroke();
  if (progress === null) return;
  const centerY = height - timeline_height / 2;
  context.fillStyle = "#808080";
  context.fillRect(0, centerY - 2, width, 4);
  context.fillStyle = context.strokeStyle;
  context.fillRect(0, centerY - 2, progress * width, 4);
  context.beginPath();
  context.arc(progress * width, centerY, 7, 0, 2 * Math.PI);
  context.fill();
}

function forwardInput(canvas, enqueueEvent) {
  const sendEvent = (event, kind, details) => {
    const held = { shift: event.shiftKey, ctrl: event.ctrlKey || event.metaKey, alt: event.altKey };
    enqueueEvent({ kind, modifiers: Object.keys(held).filter((name) => held[name]), ...details });
  };
  const getPosition = (event) => {
    const rect = canvas.getBoundingClientRect();
    return [
      ((event.clientX - rect.left) * canvas.width) / rect.width,
      ((event.clientY - rect.top) * canvas.height) / rect.height,
    ];
  };
  const sendButton = (event, kind) => {
    if (event.button >= BUTTONS.length) return;
    sendEvent(event, kind, { key: BUTTONS[event.button], position: getPosition(event) });
  };
  const consumeEvent = (event) => {
    event.preventDefault();
    event.stopPropagation();
  };
  const pressedKeys = new Map(); // shift can change a key's name between its press and its release
  const handlers = {
    pointerdown(event) {
      canvas.focus({ preventScroll: true });
      canvas.setPointerCapture(event.pointerId);
      sendButton(event, "pointer_down");
    },
    pointerup: (event) => sendButton(event, "pointer_up"),
    pointermove: (event) => sendEvent(event, "pointer_move", { position: getPosition(event) }),
    pointercancel: () => enqueueEvent({ kind: "blur" }),
    blur: () => enqueueEvent({ kind: "blur" }),
    mousedown: consumeEvent,
    contextmenu: consumeEvent,
    wheel(event) {
      if (document.activeElement !== canvas) return; // the page scrolls until the canvas has focus
      consumeEvent(event);
      const deltaPerNotch = DELTA_PER_NOTCH[event.deltaMode];
      sendEvent(event, "wheel", { wheel: [event.deltaX / deltaPerNotch, -event.deltaY / deltaPerNotch] });
    },
    keydown(event) {
      if (event.key === "Tab" || event.ctrlKey || event.metaKey) return;
      consumeEvent(event);
      if (event.repeat) return;
      pressedKeys.set(event.code, KEY_NAMES[event.key] ?? event.key.replace("Arrow", ""));
      sendEvent(event, "key_down", { key: pressedKeys.get(event.code) });
    },
    keyup(event) {
      if (pressedKeys.has(event.code)) sendEvent(event, "key_up", { key: pressedKeys.get(event.code) });
      pressedKeys.delete(event.code);
    },
  };
  for (const [name, handler] of Object.entries(handlers)) canvas.addEventListener(name, handler, { passive: false });
}

function render({ model, el }) {
  const viewId = Math.random(); // every view of the widget receives every reply
  const container = appendElement("div", "grove3d-view", el);
  const canvas = appendElement("canvas", "", container);
  const panels = appendElement("div", "grove3d-panels", container);
  const [status, help] = [appendElement("div", "grove3d-status", panels), appendElement("div", "grove3d-help", panels)];
  const copiedCode = appendElement("code", "grove3d-copied", el);
  canvas.tabIndex = 0;
  canvas.dataset.lmSuppressShortcuts = "true"; // otherwise JupyterLab's "d d" shortcut deletes the cell

  let events = [];
  let isAwaitingReply = false;
  let needsRequest = true;
  let isVisible = false;
  let isFirstRequest = true;
  let pendingSize = null;
  let timer = 0;

  function requestFrame() {
    needsRequest = true;
    if (isAwaitingReply || !isVisible) return;
    clearTimeout(timer);
    model.send({ view: viewId, first: isFirstRequest, size: pendingSize, events });
    [isAwaitingReply, needsRequest, isFirstRequest, pendingSize, events] = [true, false, false, null, []];
  }

  function enqueueEvent(event) {
    if (event.kind === "pointer_move" && events.at(-1)?.kind === event.kind) events.pop();
    events.push(event);
    requestFrame();
  }

  async function drawFrame(overlay, imageData) {
    const bitmap = await createImageBitmap(new Blob([imageData]));
    if (!container.style.width) {
      Object.assign(container.style, { width: `${bitmap.width}px`, height: `${bitmap.height}px` });
    }
    Object.assign(canvas, { width: bitmap.width, height: bitmap.height });
    const context = canvas.getContext("2d");
    context.drawImage(bitmap, 0, 0);
    bitmap.close();
    drawOverlay(context, overlay);
    status.textContent = overlay.status.join("\n");
    help.replaceChildren();
    for (const text of overlay.help.flat()) appendElement("span", "", help).textContent = text;
  }

  async function handleMessage(reply, [imageData] = []) {
    if (reply.changed) return requestFrame();
    if (imageData) await drawFrame(reply.overlay, imageData);
    if (reply.view !== viewId) return;
    if (reply.error) status.textContent = reply.error;
    if (reply.copied) {
      copiedCode.textContent = reply.copied; // pages served without HTTPS have no clipboard
      navigator.clipboard?.writeText(reply.copied).catch(() => {});
    }
    requestAnimationFrame(() => {
      isAwaitingReply = false;
      if (needsRequest || reply.wait === 0) requestFrame();
      else if (reply.wait !== null) timer = setTimeout(requestFrame, Math.min(reply.wait * 1000, 2 ** 31 - 1));
    });
  }

  const resizeObserver = new ResizeObserver(() => {
    const [width, height] = [container.clientWidth, container.clientHeight];
    if (!container.style.width || !width || !height || (width === canvas.width && height === canvas.height)) return;
    pendingSize = [width, height];
    requestFrame();
  });
  const visibilityObserver = new IntersectionObserver((entries) => {
    isVisible = entries.at(-1).isIntersecting;
    if (needsRequest) requestFrame();
  });
  model.on("msg:custom", handleMessage);
  forwardInput(canvas, enqueueEvent);
  resizeObserver.observe(container);
  visibilityObserver.observe(container);
  return () => {
    isVisible = false;
    model.off("msg:custom", handleMessage);
    resizeObserver.disconnect();
    visibilityObserver.disconnect();
  };
}

export default { render };

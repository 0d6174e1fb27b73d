import { make } from "./dom.js";

const LEAST_ZOOM = 0.15;
const MOST_ZOOM = 3;
const DRAG_PIXELS = 4;

/** A window that scrolls as any other does, and that also pans by dragging and zooms the pictures in it. */
export class Viewport {
  zoom = 1;
  world = make("div", { className: "world" });
  element = make("div", { className: "viewport", tabIndex: 0, role: "group", "aria-label": "Graph" }, this.world);

  constructor() {
    this.element.addEventListener("pointerdown", (event) => this.#drag(event));
    this.element.addEventListener("wheel", (event) => this.#onWheel(event), { passive: false });
  }

  /**
   * What is under the given point of the screen, by default the middle of the window, stays there.
   * @param {number} zoom
   * @param {{x: number, y: number}} [point]
   */
  zoomTo(zoom, point = middle(this.element.getBoundingClientRect())) {
    const parts = [...this.world.querySelectorAll(".heading, .picture:not([hidden])")];
    const anchor = parts.find((part) => part.getBoundingClientRect().bottom >= point.y) ?? this.world;
    const before = anchor.getBoundingClientRect();
    this.zoom = Math.min(Math.max(zoom, LEAST_ZOOM), MOST_ZOOM);
    this.scalePictures();
    const after = anchor.getBoundingClientRect();
    this.element.scrollBy(
      after.left + ((point.x - before.left) * after.width) / (before.width || 1) - point.x,
      after.top + ((point.y - before.top) * after.height) / (before.height || 1) - point.y,
    );
  }

  /** One by one: a variable on their parent would have the browser style every heading again. */
  scalePictures() {
    const pictures = /** @type {NodeListOf<HTMLElement>} */ (this.world.querySelectorAll(".picture:not([hidden])"));
    for (const { style, dataset } of pictures) {
      style.width = `${Number(dataset.width) * this.zoom}px`;
      style.height = `${Number(dataset.height) * this.zoom}px`;
    }
  }

  /**
   * Scrolls only this window, never the notebook around it, and only if the part is not in plain sight.
   * @param {Element} part
   */
  reveal(part) {
    const [inner, outer] = [part.getBoundingClientRect(), this.element.getBoundingClientRect()];
    const margin = 30;
    const fitsAcross = inner.left >= outer.left && inner.right <= outer.right;
    if (fitsAcross && inner.top >= outer.top + margin && inner.bottom <= outer.bottom - margin) return;
    this.element.scrollBy(middle(inner).x - middle(outer).x, middle(inner).y - middle(outer).y);
  }

  centre() {
    this.element.scrollLeft = (this.element.scrollWidth - this.element.clientWidth) / 2;
  }

  /** @param {WheelEvent} event */
  #onWheel(event) {
    if (!event.ctrlKey && !event.metaKey) return; // a pinch comes as a wheel with Ctrl
    event.preventDefault();
    const steps = Math.min(Math.max(event.deltaY, -25), 25);
    this.zoomTo(this.zoom * Math.exp(-steps / 120), { x: event.clientX, y: event.clientY });
  }

  /** @param {PointerEvent} down */
  #drag(down) {
    const { element } = this;
    if (down.button !== 0 || down.pointerType === "touch" || down.target === element) return;
    const [left, top] = [element.scrollLeft + down.clientX, element.scrollTop + down.clientY];
    const dragging = new AbortController();
    const move = (/** @type {PointerEvent} */ event) => {
      if (Math.hypot(event.clientX - down.clientX, event.clientY - down.clientY) > DRAG_PIXELS) {
        element.setPointerCapture(down.pointerId); // which also keeps the drag's end from clicking a node
      }
      if (element.hasPointerCapture(down.pointerId)) element.scrollTo(left - event.clientX, top - event.clientY);
    };
    element.addEventListener("pointermove", move, { signal: dragging.signal });
    window.addEventListener("pointerup", () => dragging.abort(), { signal: dragging.signal });
  }
}

/** @param {DOMRect} rectangle */
function middle({ left, top, width, height }) {
  return { x: left + width / 2, y: top + height / 2 };
}

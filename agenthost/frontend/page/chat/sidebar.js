// The list of chats, which on a phone is a drawer.
import { cursorOf } from "./account.js";
import { draw, h, ui } from "./dom.js";

function setDrawer(isOpen) {
  document.body.classList.toggle("drawer", isOpen);
  ui.main.inert = isOpen;
  ui.menu.ariaExpanded = String(isOpen);
}

function closeDrawer() {
  if (!ui.main.inert) return;
  setDrawer(false);
  ui.menu.focus();
}

export function connectSidebar(current) {
  ui.menu.onclick = () => {
    setDrawer(true);
    ui.close.focus();
  };
  ui.close.onclick = ui.backdrop.onclick = closeDrawer;
  addEventListener("keydown", (event) => event.key === "Escape" && closeDrawer());
  matchMedia("(max-width: 44rem)").onchange = closeDrawer;
  ui.older.onclick = () => current().act(() => current().account.history.extend());
  ui.new.onclick = () => {
    const { account, open, act } = current();
    closeDrawer();
    ui.message.focus();
    if (open) act(() => account.showNew());
  };
}

function stateOf({ running_response_id, pending_approvals: pauses }) {
  if (running_response_id) return " · working";
  if (!pauses.length) return "";
  return ` · waiting for ${pauses.every((item) => item.needs_reviewer) ? "a reviewer" : "you"}`;
}

export function drawSidebar({ account, open, act }) {
  const drawChat = (chat) => {
    const onclick = () => {
      closeDrawer();
      act(() => {
        account.show(chat);
        ui.scroller.scrollTop = 0;
        return account.refresh(account.open);
      });
    };
    const ariaCurrent = String([open?.key, open?.id].includes(cursorOf(chat)));
    const about = h("small", {}, `${chat.agent ?? "new"}${stateOf(chat)}`);
    return h(
      "button",
      { key: cursorOf(chat), ariaCurrent, onclick },
      h("span", { dir: "auto" }, chat.preview || "Untitled"),
      about,
    );
  };
  draw(ui.chats, account.history.rows.map(drawChat));
  ui.older.hidden = !account.history.hasMore;
}

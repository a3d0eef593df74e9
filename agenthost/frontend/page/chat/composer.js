// The box at the foot of the page, with its files. A draft belongs to its account.
import { button, draw, h, submitOnEnter, ui } from "./dom.js";
import { partFor } from "./files.js";
import { filesOf, textOf } from "./items.js";
import { answerTo } from "./pauses.js";

// Files on their way to the host, and a draft that was sent too early. Each names its account.
const uploads = new Set();
let waiting = null;

export function connectComposer(current) {
  ui.message.onkeydown = submitOnEnter;
  ui.message.oninput = () => {
    const { account } = current();
    account.stored.draft.text = ui.message.value;
    account.save();
    if (waiting) account.changed();
    waiting = null;
  };
  ui.composer.onsubmit = (event) => {
    event.preventDefault();
    ui.message.focus();
    submit(current());
  };
  ui.stop.onclick = (event) => event.detail > 1 || current().act(() => current().open.stream.stop());
  ui.attach.onclick = () => ui.picker.click();
  ui.picker.onchange = () => {
    attach([...ui.picker.files], current());
    ui.picker.value = "";
  };
  const takeFiles = (event, { files }) => {
    if (files.length) event.preventDefault();
    attach([...files], current());
  };
  // An office program copies a picture of the text along with it.
  ui.message.onpaste = (event) =>
    void (event.clipboardData.getData("text/plain") || takeFiles(event, event.clipboardData));
  ui.main.ondragover = (event) => event.preventDefault();
  ui.main.ondrop = (event) => takeFiles(event, event.dataTransfer);
}

// Puts a message that the host has refused ahead of what has been typed since.
export function giveBack(account, content) {
  const { text, files } = account.stored.draft;
  setDraft(account, [textOf(content), text].filter(Boolean).join("\n"), [...filesOf(content), ...files]);
}

function setDraft(account, text, files) {
  account.stored.draft = { text, files };
  if (ui.message.value !== text) ui.message.value = text;
  account.save();
}

function attach(files, { account, act }) {
  for (const file of files) {
    const upload = { account, name: file.name };
    uploads.add(upload);
    act(async () => {
      try {
        const part = partFor(await account.host.upload(file));
        account.stored.draft.files.push(part);
        account.save();
      } catch (error) {
        waiting = null;
        throw new Error(`${file.name} was not attached. ${error.message}`);
      } finally {
        uploads.delete(upload);
      }
    });
  }
}

const uploadsOf = (account) => [...uploads].filter((upload) => upload.account === account);
const isFree = ({ account, open }) => open && !open.isBusy && !uploadsOf(account).length;

function submit(view) {
  const { account, open, act } = view;
  const { text, files } = account.stored.draft;
  if (!text.trim() && !files.length && !uploadsOf(account).length) return;
  act(() => {
    if (open?.failure) {
      if (textOf(open.outbox.input[0].content) === text) setDraft(account, "", files);
      open.deliver();
    }
    waiting = isFree(view) ? null : { account, open, question: open?.question?.id };
    if (waiting) return;
    if (open.question && !text.trim()) throw new Error("Answer the question first. The files stay attached.");
    setDraft(account, "", open.question ? files : []);
    if (open.question) open.choose(answerTo(open.question, text));
    else open.say([...(text.trim() ? [{ type: "input_text", text }] : []), ...files]);
    ui.scroller.scrollTop = 0;
  });
}

// Unless the agent has asked something meanwhile, which the draft would answer or deny unseen.
function sendIfWaiting(view) {
  const { account, open } = view;
  if (waiting?.account !== account || (waiting.open && waiting.open !== open)) waiting = null;
  if (!waiting || !isFree(view)) return;
  const isSeen = !open.pending.length || (waiting.question && waiting.question === open.question?.id);
  waiting = null;
  if (isSeen) submit(view);
}

export function drawComposer(view) {
  sendIfWaiting(view);
  const { account, open, act } = view;
  const { files } = account.stored.draft;
  const chip = (part) => {
    const name = account.files.about(part.file_id).filename ?? part.filename ?? "Image";
    const remove = async () => {
      account.stored.draft.files = account.stored.draft.files.filter((one) => one !== part);
      account.save();
      // Any other file is in a chat, which deleting it would set back.
      const { data: unsent } = await account.host.get("/files", { purpose: "draft" });
      if (unsent.some(({ id }) => id === part.file_id)) await account.host.delete(`/files/${part.file_id}`);
    };
    return h(
      "li",
      { key: part.file_id, className: "file" },
      name,
      button("×", () => act(remove), { ariaLabel: `Remove ${name}`, className: "quiet" }),
    );
  };
  draw(
    ui.attached,
    files.map(chip),
    uploadsOf(account).map(({ name }) => h("li", { className: "file" }, `Uploading ${name}…`)),
  );
  const denies = open?.pending.some((pause) => !pause.needs_reviewer) && !open.question;
  ui.message.placeholder = open?.question ? "Write your answer" : "Write a message";
  draw(ui.hint, waiting ? "This will be sent in a moment." : denies && "A new message denies the request.");
  ui.stop.hidden = !open?.canStop;
}

// The entry point: connects the panels to the event stream and to each other.

import { getJsonOrNull } from "./api.js";
import { Calendar } from "./calendar.js";
import { createElement, getById, getFontFamily, setChildren } from "./dom.js";
import { Editor } from "./editor.js";
import { EventLog } from "./event-log.js";
import { renderLearningCurve } from "./learning.js";
import { MapControls } from "./map-controls.js";
import { NetworkMap } from "./map.js";
import { ResourceDetail } from "./resource-detail.js";
import { renderTenant } from "./tenant.js";
import { throttleToFrame, throttleAsync } from "./throttle.js";
import { SliceDetail } from "./slice-detail.js";
import { SliceList } from "./slice-list.js";
import { SliceStore } from "./slice-store.js";
import { followEvents } from "./stream.js";
import { renderConnected, renderDisconnected, renderNetworkSummary, renderSlaCounts } from "./summary.js";

// Load the font first, because a canvas is not redrawn when it arrives.
await document.fonts.load(`1rem ${getFontFamily()}`).catch(reportError);

let selectedId = null;
// {isLink, id}, or null.
let selectedResource = null;
let isOperator = false;
let previewedCandidate = null;
let lastMessageAt = null;
let connectedAt = null;

const store = new SliceStore(throttleToFrame(render));
const map = new NetworkMap();
const mapControls = new MapControls(map, selectResource);
const list = new SliceList(selectSlice, renderCalendar);
const calendar = new Calendar(selectSlice);
const resourceDetail = new ResourceDetail({ onDrained: () => refreshNetwork(), onSelectSlice: selectSlice });
const eventLog = new EventLog((id) => store.slices.has(id) && selectSlice(id));
const detail = new SliceDetail(previewCandidate);
const editor = new Editor({
  onChange: render,
  onSaved(slice) {
    store.putSlice(slice);
    selectedId = slice.id;
  },
  onPreview: previewCandidate,
});

const getSelectedSlice = () => store.slices.get(selectedId) ?? null;
const getResourceItem = () =>
  selectedResource && (selectedResource.isLink ? map.edges : map.nodes).get(selectedResource.id);
const updateMapHighlight = () =>
  map.setHighlight(previewedCandidate ?? editor.highlight ?? getSelectedSlice() ?? selectedResource);

/** A form that has been typed in stays open. */
function selectSlice(id) {
  selectedId = id;
  previewedCandidate = null;
  if (editor.isOpen && !editor.form.isEdited) editor.close();
  else render();
}

/** The slice list is filtered by the selected link or switch. */
function selectResource(resource) {
  const search = getById("search");
  if (resource || search.value === selectedResource?.id) search.value = resource?.id ?? "";
  selectedResource = resource;
  selectSlice(null);
}

function renderCalendar() {
  if (!getById("calendar").hidden) calendar.show(list.matches, selectedId, lastMessageAt ?? Date.now() / 1000);
}

function previewCandidate(candidate) {
  previewedCandidate = candidate;
  updateMapHighlight();
}

function render() {
  const slices = [...store.slices.values()];
  if (selectedId !== null && !getSelectedSlice()) selectedId = previewedCandidate = null;
  if (!getResourceItem()) selectedResource = null;
  const shownPanel = editor.isOpen
    ? "editor"
    : getSelectedSlice()
      ? "detail"
      : selectedResource
        ? "resource"
        : "empty-selection";
  for (const id of ["editor", "detail", "resource", "empty-selection"]) getById(id).hidden = id !== shownPanel;
  if (store.isLoaded) {
    renderSlaCounts(slices);
    list.show(slices, selectedId);
    renderCalendar();
  }
  detail.show(getSelectedSlice());
  resourceDetail.show(selectedResource, getResourceItem(), map.hosts, isOperator);
  updateMapHighlight();
}

const refreshNetwork = throttleAsync(async () => {
  const network = await getJsonOrNull("network");
  if (!network) return;
  if (map.show(network)) list.search.setNetwork(map);
  mapControls.refresh();
  renderNetworkSummary(network);
  render();
}, 500);

const refreshTenant = throttleAsync(async () => {
  const response = await getJsonOrNull("tenants");
  if (!response) return;
  isOperator = response.caller === null;
  renderTenant(response);
}, 1000);

async function loadFormOptions() {
  const [profiles, catalog] = await Promise.all(["profiles", "functions"].map(getJsonOrNull));
  if (profiles) editor.form.setProfiles(profiles);
  const createOption = ({ name, description }) => createElement("option", { value: name }, description);
  if (catalog) setChildren(getById("catalog"), ...catalog.functions.map(createOption));
}

const refreshLearning = throttleAsync(async () => {
  const agent = await getJsonOrNull("agent");
  if (agent) renderLearningCurve(agent);
}, 1000);

const commands = {
  n: () => editor.openNew(map.hosts),
  r: () => getSelectedSlice() && editor.openResize(getSelectedSlice()),
  Delete: () => getSelectedSlice() && detail.confirmDelete(),
  "/": () => getById("search").focus(),
};
getById("new-slice").addEventListener("click", commands.n);
getById("resize").addEventListener("click", commands.r);
getById("delete").addEventListener("click", commands.Delete);
getById("network-view").addEventListener("change", ({ target }) => {
  for (const element of document.querySelectorAll("[data-view]"))
    element.hidden = element.dataset.view !== target.value;
  renderCalendar();
});
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  if (event.key === "Escape")
    return editor.isOpen ? editor.close() : selectedId === null ? selectResource(null) : selectSlice(null);
  if (editor.isOpen || event.target.matches("input:not([type=radio]), select, textarea") || !commands[event.key])
    return;
  event.preventDefault();
  commands[event.key]();
});

followEvents({
  onOpen() {
    connectedAt = null;
    renderConnected();
    eventLog.expectReplay();
    refreshLearning();
    refreshTenant();
    loadFormOptions();
  },
  onMeasured(measurement) {
    if (connectedAt === null) store.reload();
    // In the controller's clock. Every stream starts with a `measured` message.
    connectedAt ??= measurement.at;
    lastMessageAt = measurement.at;
    store.applyMeasurements(measurement.slices);
    detail.applyMeasurements(measurement.slices);
    const selected = getSelectedSlice();
    if (selected?.availability < 1 || selected?.function_instances) store.refreshSlice(selectedId);
    refreshNetwork();
  },
  onEvent(event) {
    eventLog.addEvent(event);
    store.handleEvent(event, event.at < connectedAt);
    detail.history.handleEvent(event);
    resourceDetail.history.handleEvent(event);
    refreshNetwork();
    refreshLearning();
    refreshTenant();
  },
  onDisconnect: (errorMessage) => renderDisconnected(errorMessage, lastMessageAt),
});

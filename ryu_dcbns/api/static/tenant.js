// The header's view of the caller: a tenant's quotas, or the operator.

import { createElement, getById, setChildren } from "./dom.js";
import { formatNumber } from "./format.js";

const QUOTA_UNITS = { bandwidth_mbps: "Mbit/s", cpu: "cores", slices: "slices" };

/** Takes the response of `GET /v1/tenants`. */
export function renderTenant({ caller, tenants }) {
  getById("tenant").hidden = getById("sign-out").hidden = !tenants.length;
  const { quota, usage } = tenants.find(({ name }) => name === caller) ?? {};
  const formatUsage = ([field, unit]) =>
    `${formatNumber(usage[field])}${quota[field] === null ? "" : ` / ${formatNumber(quota[field])}`} ${unit}`;
  setChildren(getById("tenant-name"), quota ? `Tenant ${caller}` : "Operator");
  setChildren(getById("tenant-usage"), quota ? Object.entries(QUOTA_UNITS).map(formatUsage).join(", ") : "all tenants");
  setChildren(getById("tenants"), ...tenants.map(({ name }) => createElement("option", { value: name })));
}

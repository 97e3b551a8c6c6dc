/** A claim's conditions, less `Unused`, which Kubernetes itself keeps from 1.37 on. */
export const volumeConditions = ({ status }) => (status.conditions ?? []).filter(({ type }) => type !== "Unused");

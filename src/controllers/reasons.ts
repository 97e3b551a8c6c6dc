/** Every event reason, and its type. Programs match on these, so none is ever renamed. */
export const REASONS = {
  Provisioning: "Normal",
  ProvisioningSucceeded: "Normal",
  ProvisioningFailed: "Warning",
  ProvisionerNameMismatch: "Warning",
  HoldingOff: "Warning",
  MissingPermission: "Warning",
  VolumeDeleting: "Normal",
  VolumeFailedDelete: "Warning",
  VolumeAdopted: "Normal",
  VolumeNeedsAttention: "Warning",
  ChapSecretRebuilt: "Normal",
  Attaching: "Normal",
  AttachFailed: "Warning",
  Detaching: "Normal",
  DetachFailed: "Warning",
  VolumeLost: "Warning",
  Resizing: "Normal",
  VolumeResizeFailed: "Warning",
  FileSystemResizeRequired: "Normal",
  VolumeResizeSuccessful: "Normal",
} as const;

export type Reason = keyof typeof REASONS;

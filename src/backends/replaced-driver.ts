// What the tools need to know of a driver in order to take over from it, or to hand back to it.

/** A replaced driver as it is installed. */
export interface Installation {
  /** Its Secret's keys and values. Empty if that was not found. */
  credentials: Readonly<Record<string, string>>;
  /** The value of a flag that one of its containers has: "true" for one that stands alone. */
  flag(name: string): string | undefined;
}

/** A setting of the driver that Stowage does not follow. */
export interface Remark {
  setting: string;
  effect: string;
  /** Absent if there is nothing to do. */
  fix?: string;
  /** Something stops working unless the fix is made. */
  isBlocking?: boolean;
}

export interface Review {
  /** The chart's values that carry settings over, by their dotted names. */
  values: Record<string, string | number | undefined>;
  remarks: Remark[];
}

export interface ReplacedDriver {
  /** Matches the image of its own container. */
  image: RegExp;
  /** Where it is usually installed. */
  namespaces?: readonly string[];
  /** The keys that its Secret can have in place of `BackendType.secretKeys`. */
  otherSecretKeys?: readonly string[];
  /** The name of its ValidatingWebhookConfiguration. */
  webhook?: string;
  review?(installation: Installation): Promise<Review>;
  /** Absent if it is no CSI driver, and so cannot be handed volumes. */
  serves?: {
    /** The class parameters that it takes or that it can safely ignore, besides those of its sidecars. */
    parameters: readonly string[];
    hasSnapshots: boolean;
    /** What is left to do for a volume that it did not make. */
    caveat?: string;
  };
}

import type { Schemas } from "../api/types";

type Known = Schemas["KnownEvent"];

/** `seq` is 0 for what is not stored. A newer Kthulu may send other kinds. */
export type Event<Kind extends Known["type"] = Known["type"]> = Extract<Known, { type: Kind }> & {
  seq: number;
};

export type Usage = Schemas["EventUsage"];
export type Image = Schemas["EventImage"];
export type Step = Schemas["EventPlanStep"];

export type Elements =
  | Float32Array | Float64Array | Int8Array | Int16Array | Int32Array | BigInt64Array
  | Uint8Array | Uint16Array | Uint32Array | BigUint64Array;

/** Dense and row-major. A type that JavaScript lacks, such as `f16`, is held as its bits. */
export interface Tensor<Data = Elements> {
  data: Data;
  shape: readonly number[];
}

export interface Port {
  name: string;
  /** Such as `"f32"`. */
  type: string;
  /** The name of the typed array that holds it. */
  array: string;
  /** A size that may vary is given by its name or formula. */
  shape: readonly (number | string)[];
}

export interface Options {
  /** By default WebGPU, if the browser has it and the model was exported for it. */
  device?: "wasm" | "webgpu";
  /** Gives one of the exported files by its name. By default they are read from beside this module. */
  read?: (file: string) => Promise<Uint8Array<ArrayBuffer>>;
}

export interface Model {
  readonly device: "wasm" | "webgpu";
  readonly inputs: readonly Port[];
  readonly outputs: readonly Port[];
  /** Runs follow each other. The inputs must not change until this one has ended, and the outputs are yours. */
  run(inputs: Inputs): Promise<Outputs>;
  /** Frees the device's memory, once the runs so far have ended. */
  close(): Promise<void>;
}

export function load(options?: Options): Promise<Model>;

// Each export has its own names and types in the place of these.
export type Inputs = Record<string, Tensor>;
export type Outputs = Record<string, Tensor>;

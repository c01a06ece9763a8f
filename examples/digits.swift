// Reads a digit on an Apple GPU, in the program's own queue and buffers, as an app would with a camera's frames.
//
//     python examples/digits.py metal
//     swiftc examples/digits.swift -import-objc-header build/digits/digits.h build/digits/libdigits.a -o build/read_digit
//     build/read_digit < build/digits/seven.raw
import Foundation
import Metal

func check(_ status: Int32) {
    if status != 0 { fatalError(String(cString: digits_status_text(status))) }
}

func pointer(_ object: AnyObject) -> UnsafeMutableRawPointer { Unmanaged.passUnretained(object).toOpaque() }

let device = MTLCopyAllDevices()[0]  // on iOS, MTLCreateSystemDefaultDevice()!
let queue = device.makeCommandQueue()!
var net: OpaquePointer?
check(digits_create_on_queue(&net, pointer(queue)))

let pixels = [UInt8](FileHandle.standardInput.readDataToEndOfFile())
let image = device.makeBuffer(bytes: pixels, length: pixels.count)!
let count = Int(DIGITS_SCORES_COUNT)
let scores = device.makeBuffer(length: count * MemoryLayout<Float>.stride)!
check(digits_enqueue(net, pointer(image), pointer(scores)))

// Whatever follows in the queue sees the scores. Here that is only a copy to the CPU.
let (next, copy) = (queue.makeCommandBuffer()!, device.makeBuffer(length: scores.length)!)
let blit = next.makeBlitCommandEncoder()!
blit.copy(from: scores, sourceOffset: 0, to: copy, destinationOffset: 0, size: scores.length)
blit.endEncoding()
next.commit()
next.waitUntilCompleted()

let values = UnsafeBufferPointer(start: copy.contents().assumingMemoryBound(to: Float.self), count: count)
print(values.indices.max { values[$0] < values[$1] }!)
digits_destroy(net)
